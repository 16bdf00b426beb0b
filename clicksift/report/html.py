"""Embeds the JSON in one HTML file, whose security policy allows only its own scripts
and styles.
"""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from string import Template

SHARED_SCRIPTS = (
    *("dom", "format", "state", "dataset", "selection", "statistics"),
    *("controls", "table", "labels", "charts", "traffic", "filters", "live"),
)
VIEWS = (
    *("overview", "incidents", "pages", "segments", "journeys", "paths"),
    *("patterns", "graph", "errors", "robots", "lines"),
)
STYLES = ("base", "parts")
_DATA_PLACEHOLDER = "@DATA@"


def render_html(document: bytes, *, live: bool) -> bytes:
    """Return the page for the JSON `document`. If `live` is true, it polls its server
    for updates.
    """
    prefix, suffix = _render_template(live)
    return prefix + document + suffix


@cache
def _render_template(live: bool) -> tuple[bytes, bytes]:
    """Return the HTML before and after the JSON document."""
    shared = [f"script/{name}.js" for name in SHARED_SCRIPTS]
    script = _read_resources(*shared, *(f"views/{name}.js" for name in VIEWS), "script/app.js")
    library = _read_resources("echarts/echarts.min.js")
    style = _read_resources(*(f"style/{name}.css" for name in STYLES))
    policy = (
        "default-src 'none'; "
        f"script-src {_compute_policy_hash(library)} {_compute_policy_hash(script)}; "
        f"style-src {_compute_policy_hash(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    page = Template(_read_resources("page.html")).substitute(
        policy=policy + "; connect-src 'self'" * live,
        mode="live" if live else "report",
        style=style,
        data=_DATA_PLACEHOLDER,
        notice=_read_resources("echarts/NOTICE", "echarts/LICENSE-d3"),
        library=library,
        script=script,
    )
    prefix, _, suffix = page.encode().partition(_DATA_PLACEHOLDER.encode())
    return prefix, suffix


def _read_resources(*names: str) -> str:
    return "\n".join(files("clicksift.report").joinpath(name).read_text("utf-8") for name in names)


def _compute_policy_hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
