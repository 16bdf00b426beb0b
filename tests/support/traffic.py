"""Helpers that build small logs and run the pipeline on them in process."""

from collections import Counter, defaultdict
from functools import cache

from clicksift.simulator import LogStyle, Scenario, SimulatedLog, build_site
from schemas.hits import LineOutcome
from schemas.settings.pipeline import Settings
from schemas.times import HOUR, MAX_WATERMARK, to_datetime
from stream.audience.filter import AudienceFilter
from stream.core.slides import SlideAssigner
from stream.parsing.parser import LogParser
from stream.pipeline.embedded import EmbeddedPipeline
from stream.pipeline.session_pipeline import SessionPipeline
from stream.profiling.profiler import SiteProfiler

START_TIME = 1_700_000_000
HOST = "shop.example"
FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"


def make_line(offset_s, target, referrer="-", *, client=1, status=200, method="GET", **options):
    """Return a combined-format line at `START_TIME + offset_s`. A referrer path is on `HOST`."""
    referrer = f"https://{HOST}{referrer}" if referrer.startswith("/") else referrer
    address = options.get("address") or f"198.18.{client // 250}.{client % 250}"
    request = f"{method} {target} {options.get('protocol', 'HTTP/1.1')}"
    cookie = f' "{options["cookie"]}"' if "cookie" in options else ""
    timestamp = f"{to_datetime(START_TIME + offset_s):%d/%b/%Y:%H:%M:%S} +0000"
    return (
        f'{address} - - [{timestamp}] "{request}" {status} 512 '
        f'"{referrer}" "{options.get("agent", FIREFOX)}"{cookie}\n'
    )


def make_visit(offset_s, pages, *, client=1, interval_s=20, assets=False, **options):
    """Return the lines of a client that arrives at `pages[0]` and clicks through the rest."""
    lines, referrer = [], "-"
    for step, page in enumerate(pages):
        time_s = offset_s + step * interval_s
        lines.append(make_line(time_s, page, referrer, client=client, **options))
        if assets:
            lines.append(make_line(time_s, f"/img{page}.png", page, client=client, **options))
        referrer = page
    return lines


def make_visits(pages=("/", "/a", "/b"), count=30, *, assets=True, **options):
    """Return the lines of `count` clients that arrive a second apart and all visit `pages`."""
    clients = range(100, 100 + count)
    return [
        text
        for n in clients
        for text in make_visit(n, list(pages), client=n, assets=assets, **options)
    ]


def sort_by_time(lines):
    return sorted(lines, key=lambda text: text.split("[")[1][:20])


def parse_hits(lines):
    (hits,) = LogParser(Settings(), b"key").process("0", "log", "".join(lines).encode()).values()
    return hits


def filter_audience(lines, **settings):
    """Return the slides of `lines` as the audience filter passes them on."""
    settings, hits = Settings(**settings), parse_hits(sort_by_time(lines))
    profiles = SiteProfiler(settings, "").process(hits, MAX_WATERMARK)
    activity = SessionPipeline(settings).process(hits, profiles, MAX_WATERMARK)
    return AudienceFilter(settings).process(
        SlideAssigner(settings).process(activity, MAX_WATERMARK)
    )


def count_net_clicks(slides):
    counts = Counter()
    for click in slides.clicks:
        counts[click.page] += -1 if click.retracted_at else 1
    return {page: count for page, count in counts.items() if count}


@cache
def simulate_log(seed=1, hours=6, rate=100, changes=(), **style):
    site = build_site("shop", pages=100, seed=seed)
    scenario = Scenario(site=site, seed=seed, rate=rate, duration_s=hours * HOUR, changes=changes)
    blocks = SimulatedLog(scenario, LogStyle(**style), lines=None).generate_blocks(
        lambda session: None
    )
    return "".join(blocks).encode()


class CollectingSink:
    """A sink that retains all sessions and alerts."""

    def __init__(self):
        self.sessions_by_site = defaultdict(list)
        self.alerts = []
        self.outcomes, self.robots, self.stats = {}, {}, None
        """Line counts, and the first site's sessionizer statistics. `run_pipeline` sets them."""

    def add(self, site, output):
        self.sessions_by_site[site] += output.sessions
        self.alerts += output.alerts

    @property
    def sessions(self):
        return [session for sessions in self.sessions_by_site.values() for session in sessions]

    @property
    def paths(self):
        """Each session as text, in order of start, with ``*`` after an inferred view."""
        return [
            " ".join(view.page + "*" * view.is_inferred for view in session.views)
            for session in sorted(
                self.sessions, key=lambda session: (session.start_time, session.sequence_number)
            )
        ]


def run_pipeline(*files, **settings):
    """Run the pipeline on `files` (lists of lines, or bytes), and return its `CollectingSink`."""
    sink = CollectingSink()
    pipeline = EmbeddedPipeline(Settings(**settings), b"key", sink, live=False)
    for index, lines in enumerate(files):
        text = lines if isinstance(lines, bytes) else "".join(lines).encode()
        pipeline.process(pipeline.parser.process(str(index), "access.log", text), 0)
    pipeline.finish_input()
    overview = pipeline.get_overview()
    counts = overview.get_line_stats()
    sink.outcomes = {LineOutcome(key).name.lower(): n for key, n in counts.outcomes.items() if n}
    sink.robots = counts.robots
    sink.stats = overview.sites[0].stats if overview.sites else None
    return sink
