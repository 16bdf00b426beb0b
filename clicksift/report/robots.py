"""Describes what each robot fetched and when. Only paths that several people saw are named."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from clicksift.results.collection import PipelineResults, SiteResults
from schemas.times import format_rfc3339
from stream.parsing.enrichment.user_agents import get_ai_crawlers
from stream.parsing.robot_activity import (
    DIRECTORY_SUFFIX,
    FAILED,
    FILES,
    OTHER_PAGES,
    ROBOTS_TXT,
    RobotActivity,
)

MAX_TARGETS = 10
_SOURCE_PATTERNS = {
    "chatgpt.com": "gptbot|chatgpt|oai-|openai",
    "claude.ai": "claude|anthropic",
    "perplexity.ai": "perplexity",
    "gemini.google.com": "gemini|google-extended",
    "meta.ai": "meta-(?:external|webindexer)",
    "chat.mistral.ai": "mistral",
    "deepseek.com": "deepseek",
    "you.com": "youbot",
    "google.com": "googlebot",
    "bing.com": "bingbot",
    "duckduckgo.com": "duck",
    "yandex.com": "yandex",
    "baidu.com": "baidu",
    "yahoo.com": "yahoo|slurp",
    "sogou.com": "sogou",
    "facebook.com": "facebook",
    "t.co": "twitterbot",
    "linkedin.com": "linkedinbot",
    "pinterest.com": "pinterest",
}
"""The names of the robots that serve each source of visits."""


def build_robots(
    results: PipelineResults, max_count: int, max_details: int
) -> list[dict[str, Any]]:
    """Return up to `max_count` robots by line count, AI crawlers retained first.

    The activity of up to `max_details` of them is included, chosen in the same order.
    """
    ai_names = get_ai_crawlers() if results.robot_activity else frozenset()
    listed = sorted(results.robot_counts, key=lambda entry: entry[0] not in ai_names)[:max_count]
    detailed = [name for name, _ in listed if name in results.robot_activity][:max_details]
    namer = _TargetNamer(results.sites)
    return [
        {"name": name, "lines": lines, "is_ai": name in ai_names, "source": _find_source(name)}
        | (_describe_activity(results.robot_activity[name], namer) if name in detailed else {})
        for name, lines in sorted(listed, key=lambda entry: (-entry[1], entry[0]))
    ]


def _find_source(name: str) -> str | None:
    sources = (s for s, pattern in _SOURCE_PATTERNS.items() if re.match(pattern, name, re.I))
    return next(sources, None)


class _TargetNamer:
    """Decides under which name a robot's request for a page or directory is shown."""

    def __init__(self, sites: Sequence[SiteResults]) -> None:
        self._sites = sites
        self._routes = {summary.route for site in sites for summary in site.routes}
        self._directories = {route[: max(route.find("/", 1), 0)] for route in self._routes}

    def is_named(self, page: str) -> bool:
        return any(
            page in site.levels.page.usage.pages and site.is_publishable(page)
            for site in self._sites
        )

    def find_route(self, target: str) -> str:
        """Return the known route of `target`, else its known directory, else `OTHER_PAGES`."""
        for site in self._sites if not target.endswith(DIRECTORY_SUFFIX) else ():
            if (route := site.table.router.routes[target]) in self._routes:
                return route
        directory = target[: max(target.find("/", 1), 0)]
        is_known = directory and directory in self._directories
        return directory + DIRECTORY_SUFFIX if is_known else OTHER_PAGES


def _describe_activity(activity: RobotActivity, namer: _TargetNamer) -> dict[str, Any]:
    targets = Counter(dict(sorted(activity.targets.items())))
    classes = {"failed": FAILED, "robots_txt": ROBOTS_TXT, "files": FILES}
    class_counts = {field: targets.pop(target, 0) for field, target in classes.items()}
    routes: Counter[str] = Counter()
    for target, count in targets.items():
        routes[namer.find_route(target)] += count
    pages = Counter({page: count for page, count in targets.items() if namer.is_named(page)})
    return class_counts | {
        "page_requests": targets.total(),
        "last_seen": format_rfc3339(activity.last_time),
        "routes": routes.most_common(MAX_TARGETS),
        "pages": pages.most_common(MAX_TARGETS),
    }
