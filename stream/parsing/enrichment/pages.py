"""Resolve a URL to its page and request kind, applying `path_rules` and `exclude`."""

import re
from collections.abc import Sequence
from fnmatch import translate
from typing import Any

import re2

from schemas.hits import HitFlag
from schemas.requests import format_action, split_action
from schemas.settings.pipeline import PathRule, Settings
from stream.core.cache import MemoCache
from stream.core.cipher import Cipher
from stream.parsing.enrichment.request_kinds import (
    API,
    ASSET,
    KIND_KEYS,
    PAGE,
    PAGE_PATH,
    classify_path,
    find_page_of_data,
    is_api_query,
    is_page_data_query,
)
from stream.parsing.enrichment.tokens import TokenEncryptor
from stream.parsing.enrichment.urls import DEFAULT_PAGE_KEYS, build_page_name, normalize_path

_NO_BODY, _PAGE_FETCH = int(HitFlag.NO_BODY), int(HitFlag.PAGE_FETCH)
_KIND_AND_FLAGS_BY_RULE = {"page": (PAGE, PAGE_PATH), "asset": (ASSET, 0), "api": (API, _NO_BODY)}
_GROUP = re.compile(r"[\\$](\d)")

type ResolvedPage = tuple[str, int, int, bool, bool]
"""The page, its request kind and hit flags, whether a rule set the kind, and if it is excluded."""


def compile_rule(rule: PathRule) -> Any:
    """Compile `rule.match` with RE2, which matches in linear time. Raise ValueError if invalid."""
    options = re2.Options()
    options.log_errors = False
    try:
        pattern = re2.compile(rule.match, options)
    except re2.error:
        raise ValueError(f"{rule.match!r} is not a regular expression in RE2's syntax") from None
    if not (rule.rewrite or rule.kind):
        raise ValueError(f"the rule for {rule.match!r} needs a rewrite or a kind")
    if any(int(group) > pattern.groups for group in _GROUP.findall(rule.rewrite)):
        raise ValueError(f"{rule.rewrite!r} uses a group that {rule.match!r} does not have")
    return pattern


class PageRules:
    """The `path_rules` and the `exclude` globs."""

    def __init__(self, path_rules: Sequence[PathRule], exclude: Sequence[str]) -> None:
        self._exclude = exclude and re.compile("|".join(map(translate, exclude)))
        self._rules = [(compile_rule(rule), rule) for rule in path_rules]

    def is_excluded(self, page: str) -> bool:
        return bool(self._exclude and self._exclude.match(page))

    def rewrite_path(self, path: str) -> tuple[str, str | None]:
        """Return `path` as the first matching rule rewrites it, and the kind that the rule sets."""
        for pattern, rule in self._rules:
            if match := pattern.fullmatch(path):
                return _expand_rewrite(rule.rewrite, match) or path, rule.kind
        return path, None

    def rename_step(self, step: str) -> str:
        """Return the name of a stored page or action under these rules, or "" if they drop it."""
        method, page = split_action(step)
        path, separator, query = page.partition("?")
        path, kind = self.rewrite_path(path)
        page = path + separator + query
        if not path or self.is_excluded(page) or (kind not in (None, "page") and not method):
            return ""
        return format_action(method, page) if method else page


class PageResolver:
    """Resolves URLs to pages according to the settings."""

    def __init__(self, settings: Settings, cipher: Cipher | None = None) -> None:
        """Without a `cipher`, candidate tokens stay in plain text."""
        self._encrypt_tokens = TokenEncryptor(cipher).encrypt_tokens if cipher else str
        self._mapped_pages = settings.site_map.keys() | {
            page
            for links in settings.site_map.values()
            for link in links
            for page in link.loads.values()
        }
        # A campaign describes the visit, so it is never part of a page's name.
        self._page_keys = frozenset(settings.page_keys) - {settings.analysis.campaign_key.lower()}
        self.query_keys = self._page_keys.union(DEFAULT_PAGE_KEYS, KIND_KEYS)
        """The only query parameters that can affect the result."""
        self._rules = PageRules(settings.path_rules, settings.exclude)
        self._path_cache = MemoCache(self._resolve_path)

    def resolve_url(self, url: bytes) -> ResolvedPage:
        """Resolve `url`, a path with an optional query and fragment."""
        raw_path, _, query = url.partition(b"#")[0].partition(b"?")
        name, kind, flags, has_rule_kind = (
            self._path_cache[raw_path] if query else self._resolve_path(raw_path)
        )
        if kind == PAGE:
            name = build_page_name(name, query, self._page_keys)
            if query and not has_rule_kind and is_api_query(query):
                kind, flags = API, flags & ~PAGE_PATH | _NO_BODY
                flags |= _PAGE_FETCH * is_page_data_query(query)
        is_excluded = self._rules.is_excluded(name)
        if name not in self._mapped_pages:
            # The user has declared the values of `page_keys` public.
            path, separator, public_query = (
                name.partition("?") if self._page_keys else (name, "", "")
            )
            name = self._encrypt_tokens(path) + separator + public_query
        return name, kind, flags, has_rule_kind, is_excluded

    def _resolve_path(self, raw: bytes) -> tuple[str, int, int, bool]:
        """Normalize the path `raw`, apply the first matching rule, and classify the result."""
        page_path = find_page_of_data(path := normalize_path(raw))
        path, rule_kind = self._rules.rewrite_path(page_path or path)
        if page_path and rule_kind in (None, "page"):
            return path, API, _NO_BODY | _PAGE_FETCH, False
        kind, flags = _KIND_AND_FLAGS_BY_RULE[rule_kind] if rule_kind else classify_path(path)
        return path, kind, flags, bool(rule_kind)


def _expand_rewrite(template: str, match: Any) -> str:
    """Return the normalized path that `template` gives for `match`; empty if `template` is."""
    path = _GROUP.sub(lambda group: match[int(group[1])] or "", template)
    return path and normalize_path(b"/" + path.encode())
