"""Random sessions and clicks that use every field, with few enough strings that they repeat."""

from schemas.segments import Segment
from schemas.sessions import BrokenLink, Click, Session, View

PAGES = ["/", "/a", "/b?c=d", '/"é"\\', "/<e>", "/f/g"]


def make_random_segment(rng):
    device, source = rng.choice(["Mac", "iPad"]), rng.choice(["direct", "a.example"])
    browser, channel = rng.choice(["Safari", "other"]), rng.choice(["direct", "paid"])
    campaign = rng.choice(["", "spring"])
    return Segment(device, browser, source, rng.choice(PAGES), f"{browser} 26", channel, campaign)


def make_random_view(rng, event_time, pages):
    link = rng.choice([None, rng.choice(pages)])
    files = tuple(rng.sample(PAGES, rng.choice([0, 0, 0, 1, 3])))
    is_inferred, is_return = rng.random() < 0.2, rng.random() < 0.1
    fields = rng.choice(pages), event_time, is_inferred, link, files, is_return, rng.randrange(3)
    return View(*fields, is_soft=not is_inferred and event_time % 4 == 0)


def make_random_session(rng, close_time, sequence_number=0, pages=PAGES, visitor_count=12):
    times = sorted(rng.choices(range(close_time - 90, close_time), k=rng.choice([1, 1, 2, 3, 9])))
    broken = [
        BrokenLink(*rng.choices(pages, k=2), rng.choice([404, 500]))
        for _ in range(rng.choice([0, 0, 0, 1, 2]))
    ]
    return Session(
        rng.randrange(visitor_count) * 0x9E3779B97F4A7C15 % 2**63,
        sequence_number,
        close_time,
        make_random_segment(rng),
        [make_random_view(rng, event_time, pages) for event_time in times],
        tuple(broken),
        rng.choice([0.0, 12.5]),
    )


def make_random_click(rng, event_time):
    page, link = rng.choice(PAGES), rng.choice([None, *PAGES])
    retracted_at = rng.choice([0, 0, 0, event_time + rng.randrange(40)])
    return Click(event_time, page, rng.random() < 0.5, link, make_random_segment(rng), retracted_at)
