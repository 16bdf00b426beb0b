// A minimal virtual DOM. Views build virtual nodes with `h`, and `patchChildren` applies them to the
// document. Only differences are applied, so a refresh preserves focus, selection and scroll position.
// A string always becomes a text node: nothing here parses markup.

const SVG_TAGS = new Set(["svg", "path"]);

/** Create a virtual node, as in hyperscript: `h("p.dim", {title: "x"}, "text")`. The props are optional. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const hasProps = children[0]?.constructor === Object && !children[0].tag;
  const props = hasProps ? children.shift() : {};
  const className = [...classes, props.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: className || null }, children: children.flat(Infinity) };
}

/** Make the children of the element `parent` match `virtualNodes`, reusing DOM nodes by index. */
function patchChildren(parent, virtualNodes) {
  virtualNodes.forEach((virtualNode, index) => {
    const existing = parent.childNodes[index];
    const domNode = canReuseNode(existing, virtualNode) ? existing : createDomNode(virtualNode);
    if (!existing) parent.append(domNode);
    else if (existing !== domNode) existing.replaceWith(domNode);
    if (virtualNode?.tag) patchElement(domNode, virtualNode);
    else if (domNode.data !== getNodeText(virtualNode)) domNode.data = getNodeText(virtualNode);
  });
  while (parent.childNodes.length > virtualNodes.length) parent.lastChild.remove();
}

/** Return the text of a leaf. `false` and null give an empty text, so that siblings keep their indices. */
const getNodeText = (leaf) => (leaf === false || leaf == null ? "" : String(leaf));

/** Return whether `domNode` has the node type, tag and `key` prop of `virtualNode`. */
function canReuseNode(domNode, virtualNode) {
  if (!virtualNode?.tag) return domNode?.nodeType === Node.TEXT_NODE;
  return domNode?.localName === virtualNode.tag && domNode.props.key === virtualNode.props.key;
}

function createDomNode(virtualNode) {
  if (!virtualNode?.tag) return document.createTextNode("");
  if (!SVG_TAGS.has(virtualNode.tag)) return document.createElement(virtualNode.tag);
  return document.createElementNS("http://www.w3.org/2000/svg", virtualNode.tag);
}

/** Apply `props` and `children` to `element`. A chart or a select whose list is open keeps its children. */
function patchElement(element, { props, children }) {
  const previousProps = element.props ?? {};
  element.props = props;
  for (const name of Object.keys({ ...previousProps, ...props })) {
    const value = props[name];
    if (value === previousProps[name] || ["key", "chart", "value"].includes(name)) continue;
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (value == null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  const isOpenSelect = element.localName === "select" && element.matches(":is(:open)");
  if (!props.chart && !isOpenSelect) patchChildren(element, children);
  const isBeingEdited = element.type === "datetime-local" && element === document.activeElement;
  if ("value" in props && element.value !== props.value && !isBeingEdited) element.value = props.value;
}
