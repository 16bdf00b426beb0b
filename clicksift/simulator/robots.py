"""Simulated robots, which arrive at a constant rate and send no referrer or cookie.

Declared crawlers identify themselves and read ``robots.txt``. Disguised ones send a browser's user
agent. Neither kind loads assets.
"""

from collections.abc import Iterator
from itertools import count
from random import Random
from typing import NamedTuple

from clicksift.simulator.addresses import get_crawler_address, get_scraper_address
from clicksift.simulator.audience import DEVICES
from clicksift.simulator.requests import (
    ASSET_RESPONSE_S,
    PAGE_RESPONSE_S,
    LogStyle,
    SimulatedRequest,
    get_page_size,
)
from clicksift.simulator.scenario import Scenario
from clicksift.simulator.site import SimulatedPage, SimulatedSite
from schemas.times import HOUR

CRAWLERS = (
    "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
    "Mozilla/5.0 (compatible; bingbot/2.0; +http://www.bing.com/bingbot.htm)",
    "Mozilla/5.0 (compatible; AhrefsBot/7.0; +http://ahrefs.com/robot/)",
    "Mozilla/5.0 (compatible; YandexBot/3.0; +http://yandex.com/bots)",
)
DECLARED = "declared"
PRIVATE_KINDS = ("checkout", "shipping", "payment", "thanks", "account", "orders", "order")
CRAWLS_PER_SESSION = 0.04
DISGUISED_RATE = 0.05
CRAWLER_PAGES, CRAWLER_PAUSE_S = (5, 40), (2, 30)
SCRAPER_PAGES, SCRAPER_PAUSE_S = (20, 120), (1, 4)


class RobotCrawl(NamedTuple):
    start: int
    robot_type: str
    """`DECLARED`, ``scraper``, or the type of an injected robot."""
    agent: str
    requests: list[SimulatedRequest]


def list_public_pages(site: SimulatedSite) -> list[SimulatedPage]:
    return [page for page in site.pages.values() if page.kind not in PRIVATE_KINDS]


def generate_crawls(scenario: Scenario, style: LogStyle) -> Iterator[RobotCrawl]:
    """Yield the crawls of `scenario` in order of start time."""
    rng = Random(f"robots {scenario.seed}")
    pages, prefixes = list_public_pages(scenario.site), scenario.site.path_prefixes
    clock = float(scenario.start)
    for crawl_index in count():
        clock += rng.expovariate(scenario.rate * CRAWLS_PER_SESSION / HOUR)
        if clock >= scenario.end:
            return
        event_time = int(clock)
        if is_disguised := rng.random() < DISGUISED_RATE:
            address, length, pause = (
                get_scraper_address(crawl_index),
                SCRAPER_PAGES,
                SCRAPER_PAUSE_S,
            )
            agent = rng.choice(DEVICES).browsers.choose_option(rng.random()).agent
        else:
            crawler = rng.randrange(len(CRAWLERS))
            address, length, pause = get_crawler_address(crawler), CRAWLER_PAGES, CRAWLER_PAUSE_S
            agent = CRAWLERS[crawler]
        suffix, requests = style.format_suffix("-", agent), []
        if not is_disguised:
            line_suffix = f'"GET /robots.txt HTTP/1.1" 200 68{suffix}'
            requests.append((event_time, "robot", address, line_suffix, ASSET_RESPONSE_S))
        prefix = prefixes.choose_option(rng.random()) if prefixes else ""
        for page in rng.choices(pages, k=rng.randint(*length)):
            event_time += rng.randint(*pause)
            line_suffix = (
                f'"GET {prefix}{page.path} HTTP/1.1" 200 {get_page_size(page.index)}{suffix}'
            )
            requests.append((event_time, "robot", address, line_suffix, PAGE_RESPONSE_S))
        yield RobotCrawl(int(clock), "scraper" if is_disguised else DECLARED, agent, requests)


def make_monitor_request(event_time: int, style: LogStyle) -> SimulatedRequest:
    """Return a request by an uptime monitor at `event_time`."""
    agent = "Mozilla/5.0+(compatible; UptimeRobot/2.0; http://www.uptimerobot.com/)"
    line_suffix = f'"HEAD / HTTP/1.1" 200 0{style.format_suffix("-", agent)}'
    return event_time, "robot", get_crawler_address(len(CRAWLERS)), line_suffix, PAGE_RESPONSE_S
