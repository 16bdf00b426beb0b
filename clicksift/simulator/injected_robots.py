"""Robots that pose as people, and a site's staff, at a chosen volume.

`RobotTraffic.factor` is their page requests as a multiple of people's mean page requests.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from random import Random

from clicksift.simulator.addresses import get_home_address
from clicksift.simulator.audience import get_audience
from clicksift.simulator.changes import ScenarioChange, validate_choice, validate_factor
from clicksift.simulator.requests import (
    ORIGIN,
    PAGE_RESPONSE_S,
    LogStyle,
    SimulatedRequest,
    get_current_assets,
    get_page_size,
)
from clicksift.simulator.robots import RobotCrawl, list_public_pages
from clicksift.simulator.scenario import Scenario
from clicksift.simulator.site import HOME, SimulatedSite
from clicksift.simulator.url_schemes import append_query
from schemas.times import HOUR, MINUTE

PAGE_REQUESTS_PER_SESSION = 4.5
CLIENT_ID_BITS = 40
SWARM_ASSET_RATE = 0.005
MONITOR_INTERVAL_S = 5 * MINUTE
FLEET_RETURN_S = 12 * HOUR
STAFF_RETURN_S = 6 * HOUR
"""The mean time between the visits of one member."""
ADMIN_PAGE_RATE = 0.6

_CHROME = "Mozilla/5.0 ({}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{} Safari/537.36"
PLATFORMS = (
    "Windows NT 10.0; Win64; x64",
    "Macintosh; Intel Mac OS X 10_15_7",
    "X11; Linux x86_64",
)
UNCOMMON_AGENT = _CHROME.format(PLATFORMS[0], "128.0.0.0")
BARE_AGENTS = ("Mozilla/5.0", "Mozilla/5.0 (Windows NT 10.0; Win64; x64)", "Chrome", "Mozilla/4.0")
IMPOSSIBLE_AGENTS = (
    _CHROME.format("Windows NT 5.1", "133.0.0.0"),
    _CHROME.format("iPhone; CPU iPhone OS 18_3 like Mac OS X; Win64; x64", "133.0.0.0"),
    "Mozilla/5.0 (Windows 98; rv:135.0) Gecko/20100101 Firefox/135.0",
)
OBSOLETE_AGENTS = (
    "Mozilla/4.0 (compatible; MSIE 6.0; Windows NT 5.1; SV1)",
    "Mozilla/5.0 (Windows; U; Windows NT 6.1; en-US; rv:1.9.2.13) Gecko/20101203 Firefox/3.6.13",
    _CHROME.format("Windows NT 6.1; WOW64", "35.0.1916.153"),
)
EXPLOIT_QUERIES = (
    "id=1%27%20UNION%20SELECT%20NULL--",
    "file=../../../../etc/passwd",
    "name=%3Cscript%3Ealert(1)%3C/script%3E",
    "XDEBUG_SESSION_START=phpstorm",
    "sort=1%20AND%20SLEEP(5)",
)
PROBE_PATHS = (
    *("/.env", "/.git/config", "/wp-login.php", "/phpmyadmin/", "/xmlrpc.php", "/actuator/health"),
    *("/server-status", "/config.php", "/cgi-bin/luci", "/admin.php", "/backup", "/owa/auth/"),
)
SPAM_FORMS = ("/contact", "/register")
ADMIN_PAGES = ("/admin/", "/admin/orders", "/admin/pages", "/admin/pages/edit", "/admin/settings")


class RobotTraffic(ScenarioChange, frozen=True, tag="robots"):
    """Clients of one of the `ROBOT_TYPES` make `factor` times as many page requests as people."""

    type: str
    factor: float = 1

    def validate(self, site: SimulatedSite) -> None:
        super().validate(site)
        validate_choice("robot type", self.type, tuple(ROBOT_TYPES))
        validate_factor(self.factor, 0)


class _RobotClient:
    """Collects the requests of one robot visit at a time."""

    def __init__(self, scenario: Scenario, style: LogStyle, change: RobotTraffic) -> None:
        self.rng = Random(f"robots {scenario.seed} {change.type} {change.start}")
        self.pages = list_public_pages(scenario.site)
        self._scenario, self._style = scenario, style
        self._devices = get_audience(scenario.site).devices
        self._first_id = self.rng.getrandbits(CLIENT_ID_BITS) + (1 << CLIENT_ID_BITS)

    def begin_visit(self, event_time: int, member_index: int) -> None:
        """Start a visit by a member, whose address and default user agent never change."""
        client_id = self._first_id + member_index
        browsers = self._devices[client_id % len(self._devices)].browsers.options
        self.agent = browsers[client_id // len(self._devices) % len(browsers)].agent
        self.address, self.event_time = get_home_address(client_id), event_time
        self.requests: list[SimulatedRequest] = []

    def get_popular_agent(self) -> str:
        return self._devices[0].browsers.options[0].agent

    def send_request(
        self, target: str, referrer: str = "-", size: int = 9_000, method: str = "GET"
    ) -> None:
        """Add a successful request. A `referrer` that is a path is on the simulated site."""
        referrer = ORIGIN + referrer if referrer.startswith("/") else referrer
        response = f"200 {size}" if method == "GET" else "302 0"
        suffix = self._style.format_suffix(referrer, self.agent)
        line = f'"{method} {target} HTTP/1.1" {response}{suffix}'
        self.requests.append((self.event_time, "robot", self.address, line, PAGE_RESPONSE_S))

    def request_random_page(self, referrer: str = "-", query: str = "") -> str:
        """Request a uniformly chosen public page, and return its path."""
        page, prefixes = self.rng.choice(self.pages), self._scenario.site.path_prefixes
        path = (prefixes.choose_option(self.rng.random()) if prefixes else "") + page.path
        self.send_request(
            append_query(path, query) if query else path, referrer, get_page_size(page.index)
        )
        return path

    def request_assets(self, referrer: str, asset_count: int | None = None) -> None:
        if self._style.assets:
            for _, path, size in get_current_assets(self._scenario, self.event_time)[:asset_count]:
                self.send_request(path, referrer, size)

    def pause(self, min_s: int, max_s: int) -> None:
        self.event_time += self.rng.randint(min_s, max_s)


def _visit_as_swarm(choose_agent: Callable[[_RobotClient], str], client: _RobotClient) -> None:
    client.agent = choose_agent(client)
    path = client.request_random_page()
    if client.rng.random() < SWARM_ASSET_RATE:
        client.request_assets(path, 1)


def _draw_random_agent(client: _RobotClient) -> str:
    rng = client.rng
    version = f"{rng.randint(100, 133)}.0.{rng.randint(4800, 6900)}.{rng.randint(0, 200)}"
    return _CHROME.format(rng.choice(PLATFORMS), version)


def _visit_as_monitor(client: _RobotClient) -> None:
    client.send_request(HOME)


def _visit_as_fleet(client: _RobotClient) -> None:
    client.agent = UNCOMMON_AGENT
    for _ in range(client.rng.randint(1, 3)):
        client.request_random_page()
        client.pause(20, 120)


def _visit_as_fast_crawler(client: _RobotClient) -> None:
    path = client.request_random_page()
    client.request_assets(path, 1)
    for _ in range(client.rng.randint(200, 400)):
        client.pause(0, 1)
        path = client.request_random_page(path)


def _visit_as_trapped_crawler(client: _RobotClient) -> None:
    path = client.request_random_page()
    for _ in range(client.rng.randint(20, 60)):
        client.pause(5, 40)
        path, referrer = f"{path.rstrip('/')}/{client.rng.choice(('page', 'more'))}", path
        client.send_request(path, referrer)


def _visit_as_form_spammer(client: _RobotClient) -> None:
    form = client.rng.choice(SPAM_FORMS)
    client.send_request(form, HOME)
    client.pause(0, 2)
    client.send_request(form, form, method="POST")


def _visit_with_exploit_queries(client: _RobotClient) -> None:
    for query in client.rng.sample(EXPLOIT_QUERIES, client.rng.randint(1, 3)):
        client.request_random_page(query=query)
        client.pause(1, 20)


def _visit_with_address_referrer(client: _RobotClient) -> None:
    client.send_request(HOME, "http://192.0.2.80:80/")


def _visit_with_agent(agents: tuple[str, ...], client: _RobotClient) -> None:
    client.agent = client.rng.choice(agents)
    for _ in range(client.rng.randint(1, 3)):
        client.request_random_page()
        client.pause(5, 60)


def _visit_as_prober(client: _RobotClient) -> None:
    for path in client.rng.sample(PROBE_PATHS, client.rng.randint(1, 7)):
        client.send_request(path)
        client.pause(0, 10)


def _visit_as_staff(client: _RobotClient) -> None:
    path = "/admin/login"
    client.send_request(path)
    client.request_assets(path)
    client.pause(5, 20)
    client.send_request(path, path, method="POST")
    client.send_request(ADMIN_PAGES[0], path)
    path = ADMIN_PAGES[0]
    for _ in range(client.rng.randint(5, 31)):
        client.pause(5, 90)
        if client.rng.random() < ADMIN_PAGE_RATE:
            path, referrer = client.rng.choice(ADMIN_PAGES), path
            client.send_request(path, referrer)
        else:
            path = client.request_random_page(path)


ROBOT_TYPES: dict[str, tuple[Callable[[_RobotClient], None], float, int | None]] = {
    # type: (visit, mean page requests per visit, time between one member's visits if it returns)
    "swarm": (partial(_visit_as_swarm, lambda client: UNCOMMON_AGENT), 1, None),
    "swarm-popular": (partial(_visit_as_swarm, _RobotClient.get_popular_agent), 1, None),
    "swarm-random": (partial(_visit_as_swarm, _draw_random_agent), 1, None),
    "monitor": (_visit_as_monitor, 1, MONITOR_INTERVAL_S),
    "fleet": (_visit_as_fleet, 2, FLEET_RETURN_S),
    "fast-crawler": (_visit_as_fast_crawler, 301, None),
    "trapped-crawler": (_visit_as_trapped_crawler, 41, None),
    "form-spam": (_visit_as_form_spammer, 1, None),
    "exploit-query": (_visit_with_exploit_queries, 2, None),
    "address-referrer": (_visit_with_address_referrer, 1, None),
    "bare-agent": (partial(_visit_with_agent, BARE_AGENTS), 2, None),
    "impossible-agent": (partial(_visit_with_agent, IMPOSSIBLE_AGENTS), 2, None),
    "obsolete-agent": (partial(_visit_with_agent, OBSOLETE_AGENTS), 2, None),
    "probe": (_visit_as_prober, 4, None),
    "staff": (_visit_as_staff, 20, STAFF_RETURN_S),
}


def generate_robot_traffic(
    scenario: Scenario, style: LogStyle, change: RobotTraffic
) -> Iterator[RobotCrawl]:
    """Yield the visits of `change` in order of start time.

    Monitors arrive at fixed intervals, and the other types as a Poisson process.
    """
    simulate_visit, page_count, return_s = ROBOT_TYPES[change.type]
    client = _RobotClient(scenario, style, change)
    gap_s = HOUR * page_count / (change.factor * scenario.rate * PAGE_REQUESTS_PER_SESSION)
    member_count = max(1, round(return_s / gap_s)) if return_s else None
    clock, end = float(change.start), min(change.end or scenario.end, scenario.end)
    for visit_index in count():
        clock += gap_s if change.type == "monitor" else client.rng.expovariate(1 / gap_s)
        if clock >= end:
            return
        client.begin_visit(int(clock), visit_index % member_count if member_count else visit_index)
        simulate_visit(client)
        yield RobotCrawl(int(clock), change.type, client.agent, client.requests)
