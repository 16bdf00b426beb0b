"""A minimal site model, independent of the simulator, whose rates a test can set by the hour."""

from collections import defaultdict
from dataclasses import dataclass, field
from random import Random

from schemas.batches import Activity
from schemas.segments import Segment
from schemas.sessions import Click, Session, View
from schemas.settings.alerts import AlertSettings
from schemas.settings.pipeline import Settings
from schemas.times import HOUR
from stream.pipeline.site_analytics import SiteAnalytics

MONDAY = 1_709_510_400
TIMEOUT_S = 1800


@dataclass
class ShopVisitor:
    """One visit, starting at `hour`. A test's `configure_visitor` callback modifies it."""

    hour: float
    rng: Random
    device: str
    browser: str = "Chrome"
    browser_version: int = 130
    source: str = "direct"
    entry: str = "/"
    is_logged: bool = True
    sends_referrers: bool = True
    is_robot: bool = False
    links: dict = field(
        default_factory=lambda: {
            "/": {"/item": 0.6, "/about": 0.2},
            "/item": {"/cart": 0.6, "/reviews": 0.2},
            "/cart": {"/checkout": 0.6, "/about": 0.1},
            "/checkout": {"/thanks": 0.7},
        }
    )

    def generate_views(self, event_time):
        page, origin = self.entry, None
        while page:
            yield View(page, event_time, linked_from=origin if self.sends_referrers else None)
            link_rates, event_time = self.links.get(page, {}), event_time + self.rng.randint(5, 60)
            weights = [*link_rates.values(), 1 - sum(link_rates.values())]
            origin, (page,) = page, self.rng.choices([*link_rates, None], weights)


def generate_batches(hours, configure_visitor, rate, seed, start_hour=0, batch_s=HOUR):
    start = MONDAY + start_hour * HOUR
    rng, event_time, visitor_id = Random(seed), float(start), start
    sessions, clicks = defaultdict(list), defaultdict(list)
    while (event_time := event_time + rng.expovariate(rate / HOUR)) < MONDAY + hours * HOUR:
        device = rng.choice(["iPhone", "Android", "Windows"])
        visitor, visitor_id = ShopVisitor((event_time - MONDAY) / HOUR, rng, device), visitor_id + 1
        configure_visitor(visitor)
        views = list(visitor.generate_views(int(event_time))) if visitor.is_logged else []
        segment = Segment(
            visitor.device,
            visitor.browser,
            visitor.source,
            visitor.entry,
            f"{visitor.browser} {visitor.browser_version}",
            "direct",
        )
        closed = views[-1].event_time + TIMEOUT_S if views else 0
        for view in views:
            click = view.event_time, view.page, True, view.linked_from, segment
            clicks[view.event_time // batch_s].append(Click(*click, visit_id=visitor_id))
            if visitor.is_robot:
                clicks[closed // batch_s].append(Click(*click, closed, visit_id=visitor_id))
        if views and not visitor.is_robot:
            session = Session(visitor_id, visitor_id, closed, segment, views)
            sessions[closed // batch_s].append(session)
    for index in range(start // batch_s, (MONDAY + hours * HOUR) // batch_s):
        yield (
            Activity.from_records(sessions.pop(index, ()), clicks.pop(index, ())),
            (index + 1) * batch_s,
        )


def run_detector(hours, configure_visitor, rate=200, seed=0, settings=(), **alerts):
    """Simulate `hours` of `rate` visits per hour. Return the alerts and the drift detector."""
    stages = SiteAnalytics(
        Settings(alerts=AlertSettings(**alerts), **dict(settings)), mine_windows=False
    )
    outputs = (
        stages.process(*batch) for batch in generate_batches(hours, configure_visitor, rate, seed)
    )
    return [alert for output in outputs for alert in output.alerts], stages.detector


def to_hours(event_time):
    return (event_time - MONDAY) / HOUR
