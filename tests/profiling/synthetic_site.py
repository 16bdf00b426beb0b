"""Generates the log of a site whose properties are chosen, as the oracle for profile inference.

It models servers, browsers and visitors, and knows none of the profiler's rules or thresholds.
"""

from dataclasses import dataclass
from random import Random

from tests.support.traffic import FIREFOX, HOST, make_line

STYLESHEET = "/site.css"
PAGES = tuple(f"/{letter}" for letter in "abcdefghijklmnop")
TRAFFIC_SOURCES = ("-", "https://www.google.com/", "https://blog.example.org/review")
BOT_AGENT = "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:99.0) Gecko/20100101 Firefox/99.0"
BOT_PAGE = "/catalogue"
"""Only bots request it, which identifies their hits."""


@dataclass(frozen=True)
class SiteTraits:
    """The ground truth of a site. The defaults are a public site that serves its own assets."""

    visitor_count: int = 200
    logs_referrers: bool = True
    logs_user_agents: bool = True
    is_origin_only: bool = False
    """If false, a CDN serves everything but the icon."""
    is_stylesheet_cached: bool = True
    revalidates_pages: bool = False
    """Whether a page that the browser has cached gets status 304."""
    is_intranet: bool = False
    proxy_address: str | None = None
    bot_count: int = 0
    """Clients with `BOT_AGENT` that each request one page."""
    embedded_path: str | None = None
    """A path without an extension that every page loads."""
    beacon_path: str | None = None
    """Requested each time a page is displayed."""
    polled_path: str | None = None
    """Requested when a page loads, and again while it is open."""
    form_path: str | None = None
    """Every visit ends with a POST to this path."""
    is_form_result_displayed: bool = False
    dwell_s: tuple[int, int] = (10, 60)
    reload_rate: float = 0.02
    back_rate: float = 0.15
    is_back_cached: bool = True
    same_link_rate: float = 0.0
    """The probability of going back and clicking the same link again."""


def generate_log(traits, seed):
    """Return the lines of every visitor and bot, grouped by client."""
    rng = Random(seed)
    lines = []
    for client in range(traits.visitor_count):
        lines += _Browser(traits, client, rng).simulate_visit()
    for client in range(1000, 1000 + traits.bot_count):
        lines.append(make_line(rng.randrange(3000), BOT_PAGE, client=client, agent=BOT_AGENT))
    return lines


class _Browser:
    def __init__(self, traits, client, rng):
        self._traits, self._rng = traits, rng
        self._options = {"client": client}
        if traits.is_intranet:
            self._options["address"] = f"10.0.{client // 250}.{client % 250}"
        if traits.proxy_address:
            agent = FIREFOX.replace("128.0", f"128.{client}")
            self._options |= {"address": traits.proxy_address, "agent": agent}
        if not traits.logs_user_agents:
            self._options["agent"] = "-"
        self._offset_s = rng.randrange(3000)
        self._cache, self._lines = set(), []

    def simulate_visit(self):
        traits, rng = self._traits, self._rng
        history = [(rng.choice(PAGES), rng.choice(TRAFFIC_SOURCES))]
        self._load_page(*history[-1])
        for _ in range(rng.randint(3, 8)):
            self._offset_s += rng.randint(*traits.dwell_s)
            can_go_back = len(history) > 1
            if rng.random() < traits.reload_rate:
                self._load_page(*history[-1])
            elif can_go_back and rng.random() < traits.same_link_rate:
                self._go_back_to(*history[-2])
                self._offset_s += rng.randint(*traits.dwell_s)
                self._load_page(*history[-1])
            elif can_go_back and rng.random() < traits.back_rate:
                history.pop()
                self._go_back_to(*history[-1])
            else:
                visited = {page for page, _ in history}
                history.append((rng.choice([p for p in PAGES if p not in visited]), history[-1][0]))
                self._load_page(*history[-1])
        if traits.form_path:
            self._offset_s += rng.randint(*traits.dwell_s)
            self._log_request(traits.form_path, history[-1][0], method="POST")
            if traits.is_form_result_displayed:
                self._log_request("/images/done.png", traits.form_path)
        return self._lines

    def _go_back_to(self, page, referrer):
        if not self._traits.is_back_cached:
            self._load_page(page, referrer)
        elif self._traits.beacon_path:
            self._log_request(self._traits.beacon_path, page)

    def _load_page(self, page, referrer):
        traits = self._traits
        is_cached = traits.revalidates_pages and page in self._cache
        self._log_request(page, referrer, status=304 if is_cached else 200)
        self._cache.add(page)
        assets = ["/favicon.ico"]
        assets += [STYLESHEET, f"/images{page}.png"]
        for asset in assets:
            if asset not in self._cache:
                self._log_request(asset, page)
            if asset != STYLESHEET or traits.is_stylesheet_cached:
                self._cache.add(asset)
        for path in filter(None, (traits.embedded_path, traits.beacon_path, traits.polled_path)):
            self._log_request(path, page)
        if traits.polled_path:
            self._log_request(traits.polled_path, page, delay_s=5)

    def _log_request(self, target, referrer, delay_s=0, **options):
        if not self._traits.logs_referrers:
            referrer = "-"
        elif self._traits.is_origin_only and referrer.startswith("/"):
            referrer = f"https://{HOST}/"
        offset_s = self._offset_s + delay_s
        self._lines.append(make_line(offset_s, target, referrer, **self._options, **options))
