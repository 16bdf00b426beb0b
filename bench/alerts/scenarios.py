"""The sites that the benchmark simulates, and what it measures on each."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import NamedTuple

from clicksift.simulator import (
    SHAPES,
    START,
    URL_SCHEMES,
    Deploy,
    Diversion,
    FailedRequests,
    FlashCrowd,
    LogStyle,
    LostClicks,
    Newsletter,
    RobotTraffic,
    Scenario,
    ScenarioChange,
    SimulatedLog,
    SlowResponses,
    TrafficLoss,
    build_site,
)
from clicksift.simulator.shapes import CART_METHODS, LONG_TAIL_PAGES
from schemas.times import DAY, HOUR, MINUTE

QUIET_DAYS = 14
ONSET_HOURS = {"day": (7, 21), "night": (21, 31)}
HARMLESS_EVENT_S = 2 * HOUR
POST_CHANGE_S = 2 * HOUR
DEPLOY_LEAD_S = 2 * MINUTE
ROUTE_PERIOD = range(START + 2 * DAY, START + 2 * DAY + 12 * HOUR)
"""The event times of the views whose routes are scored."""


class BenchmarkSite(NamedTuple):
    """Fault-free traffic. The seed selects among `shapes`, URL schemes and add-to-cart methods."""

    shapes: tuple[str, ...]
    rate: int
    history_days: int = 7
    has_assets: bool = False

    def get_variant(self, seed: int) -> tuple[str, str | None, str | None]:
        """Return the shape, the URL scheme and the add-to-cart method for `seed`."""
        shape = self.shapes[seed % len(self.shapes)]
        cycle, scheme_index = divmod(seed, len(URL_SCHEMES))
        cart_method = CART_METHODS[(cycle + scheme_index) % len(CART_METHODS)]
        return (
            shape,
            URL_SCHEMES[scheme_index] if shape in LONG_TAIL_PAGES else None,
            cart_method if shape == "catalog" else None,
        )

    def create_log(self, seed: int) -> SimulatedLog:
        shape, url_scheme, cart_method = self.get_variant(seed)
        site = build_site(shape, None, seed, url_scheme, cart_method)
        style = LogStyle(assets=self.has_assets, response_times=shape == "catalog")
        return SimulatedLog(Scenario(site, seed, self.rate, START, None), style)


CATALOG = BenchmarkSite(("catalog",), 500, has_assets=True)
NEWS = BenchmarkSite(("news",), 500)
SHOP = BenchmarkSite(("shop",), 500)
BUSY_SHOP = BenchmarkSite(("shop",), 5000, history_days=2)


class QuietRun(NamedTuple):
    """Counts the alerts of `QUIET_DAYS` days from a cold start."""

    name: str
    site: BenchmarkSite


class RouteRun(NamedTuple):
    """Scores the routes of the views in `ROUTE_PERIOD`."""

    name: str
    site: BenchmarkSite


class Incident(NamedTuple):
    """A change after the site's history. If `target_s` is None, it must deliver no alert."""

    name: str
    description: str
    make_change: Callable[..., ScenarioChange]
    target_s: int | None = None
    cause_patterns: tuple[str, ...] = ()
    """Regular expressions that all match an alert record that names the cause."""
    site: BenchmarkSite = CATALOG
    period: str = "day"
    follows_deploy: bool = False

    def draw_onset(self, seed: int) -> int:
        hour = Random(f"{seed} {self.name}").uniform(*ONSET_HOURS[self.period])
        return START + self.site.history_days * DAY + round(hour * HOUR)

    def build_changes(self, seed: int) -> list[ScenarioChange]:
        """Return the incident's change, and then the deploy that precedes it, if any."""
        onset = self.draw_onset(seed)
        duration_s = 2 * self.target_s + HOUR if self.target_s else HARMLESS_EVENT_S
        deploys = [Deploy(start=onset - DEPLOY_LEAD_S)] * self.follows_deploy
        return [self.make_change(start=onset, end=onset + duration_s), *deploys]


type Measurement = QuietRun | RouteRun | Incident

_fail_script = partial(FailedRequests, "script", 404)
_fail_payments = partial(FailedRequests, "pay", 502, 0.5)
_lose_checkouts = partial(LostClicks, "/cart", "/checkout")
_CHECKOUT = ("/cart", "/checkout")
_TRAFFIC = '"traffic"'

# fmt: off
CATALOG_FAULTS = (
    Incident("add-to-cart", "70% of add-to-cart clicks lost",
             partial(LostClicks, "product", "cart", 0.7), 25 * MINUTE, ("cart",)),
    Incident("script-404", "The script bundle answers 404",
             _fail_script, 10 * MINUTE, (r"\b404\b", r"/static/|app\.")),
    Incident("section-404", "A section with 15% of entries answers 404",
             partial(FailedRequests, "post", 404), 15 * MINUTE, (r"\b404\b", "blog")),
    Incident("pay-502", "Half of the payment posts answer 502",
             _fail_payments, 20 * MINUTE, (r"\b502\b", r"checkout/pay\b")),
    Incident("slow-checkout", "Checkout takes 8 s in place of 0.15 s",
             partial(SlowResponses, "checkout", 8), 20 * MINUTE, ('"latency"', "checkout")),
    Incident("traffic-loss", "60% of all traffic lost",
             partial(TrafficLoss, 0.6), 30 * MINUTE, (_TRAFFIC,)),
    Incident("search-loss", "80% of search traffic lost",
             partial(TrafficLoss, 0.8, "search"), 30 * MINUTE, (_TRAFFIC, "search|google")),
    Incident("browser", "Add-to-cart dead in one browser version",
             partial(LostClicks, "product", "cart", 1, browser="Chrome 132"), 2 * HOUR,
             ("cart", "Chrome 132")),
)
DEPLOY_FAULTS = (
    Incident("deploy-script-404", "A newly deployed script bundle answers 404",
             _fail_script, 10 * MINUTE, (r"\b404\b", r"/static/|app\."), follows_deploy=True),
    Incident("deploy-pay-502", "Half of the payment posts answer 502 after a deploy",
             _fail_payments, 20 * MINUTE, (r"\b502\b", '"deploy"'), follows_deploy=True),
    Incident("all-502", "Every request answers 502",
             partial(FailedRequests, "*", 502), 10 * MINUTE, (r"\b502\b",)),
)
HARMLESS_EVENTS = (
    Incident("crowd", "A flash crowd, at four times the traffic", partial(FlashCrowd, 4, "post")),
    Incident("newsletter", "A newsletter, at four times the traffic",
             partial(Newsletter, 4, "category")),
    Incident("swarm", "A scraper swarm, with four times people's page requests",
             partial(RobotTraffic, "swarm-popular", 4)),
    Incident("deploy", "A harmless deploy", lambda start, end: Deploy(start=start)),
)
SHOP_FAULTS = (
    Incident("cart-70", "70% of cart to checkout lost",
             partial(_lose_checkouts, 0.7), 90 * MINUTE, _CHECKOUT, SHOP),
    Incident("cart-25", "25% of cart to checkout lost",
             partial(_lose_checkouts, 0.25), 5 * HOUR, _CHECKOUT, SHOP),
    Incident("cart-iphone", "70% of cart to checkout lost on iPhones",
             partial(_lose_checkouts, 0.7, "iPhone"), 4 * HOUR, (*_CHECKOUT, "iPhone"), SHOP),
    Incident("diversion", "30% of a category's clicks diverted",
             partial(Diversion, "/category/toys", "/help/contact", 0.3), 2 * HOUR,
             ("/category/", "/help/"), SHOP),
)
BUSY_FAULT = Incident("cart-busy", "70% of cart to checkout lost, at 5,000 an hour",
                      partial(_lose_checkouts, 0.7), 15 * MINUTE, _CHECKOUT, BUSY_SHOP)
# fmt: on


def _move_to_night(incident: Incident) -> Incident:
    return incident._replace(name=f"{incident.name}-night", period="night")


GROUPS: dict[str, tuple[Measurement, ...]] = {
    "routes": (RouteRun("routes-catalog", CATALOG), RouteRun("routes-news", NEWS)),
    "catalog": CATALOG_FAULTS,
    "deploys": DEPLOY_FAULTS,
    "harmless": HARMLESS_EVENTS,
    "quiet": (QuietRun("quiet-catalog", CATALOG),),
    "shop": SHOP_FAULTS,
    "shop-night": tuple(map(_move_to_night, SHOP_FAULTS)),
    "shapes": (
        QuietRun("quiet-50", BenchmarkSite(SHAPES, 50)),
        QuietRun("quiet-500", BenchmarkSite(SHAPES, 500)),
        QuietRun("quiet-news", NEWS),
    ),
    "busy": (BUSY_FAULT, _move_to_night(BUSY_FAULT)),
    "busy-shapes": (QuietRun("quiet-5000", BenchmarkSite(SHAPES, 5000)),),
}
DEFAULT_GROUPS = ("routes", "catalog", "deploys", "harmless", "quiet", "shop", "shop-night")
MEASUREMENTS = {item.name: item for group in GROUPS.values() for item in group}
