"""``clicksift simulate``: traffic with known ground truth."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from clicksift.commands import options
from schemas.errors import UserError
lazy from clicksift.simulator import LogStyle, Scenario, SimulatedLog, SyntheticRecords, build_site
lazy from clicksift.simulator.live import LiveLogWriter
lazy from clicksift.simulator.options import (
    parse_change_option,
    parse_duration_option,
    parse_time_option,
)
lazy from clicksift.simulator.output import write_log, write_records

PREVIEW_LINES = 40
RECORD_PAGES = 100
LIVE_WRITE_INTERVAL_S = 0.5
CHANGE_HELP = """Plant a change; may be repeated. Each has a start and may have an end.

\b
lose:page=/cart,to=/checkout,share=0.7,start=14h
lose:...,device=iPhone
divert:page=/blog,to=/help,share=0.3,start=14h
mix:group=social,factor=3,start=14h
gap:start=14h,end=15h
fail:target=pay,status=502,share=0.5,start=14h
slow:target=/checkout,seconds=8,start=14h
drop:share=0.8,source=search,start=14h
deploy:start=14h
crowd:factor=4,page=post,start=14h,end=16h
newsletter:factor=4,start=14h,end=16h
robots:type=swarm,factor=4,start=14h
"""
RECORD_OPTIONS = ("visits", "visit_pages")
LOG_OPTIONS = (
    *("lines", "duration", "rate", "start", "shape", "urls", "add_to_cart", "change"),
    *("common", "cookies", "assets", "robots", "response_times", "live", "history"),
)


@click.command()
@click.option("--out", type=options.PATH_TYPE, help="Where to write. [default: standard output]")
@click.option(
    "--truth",
    type=options.PATH_TYPE,
    help="Write the true sessions here, and totals to NAME.summary.json beside it.",
)
@click.option("--seed", default=0, help="The same seed and options give the same bytes.")
@click.option("--lines", type=int, help="Write exactly this many lines.")
@click.option("--duration", help="For how long visits begin, such as 6h or 14d. [default: 1d]")
@click.option("--rate", default=500, type=float, help="Sessions an hour, averaged over a week.")
@click.option("--start", default="2025-03-03T00:00", help="When the log begins, in UTC.")
@click.option(
    "--shape", default="shop", help="The site: shop, catalog, news, sparse, medium or dense."
)
@click.option(
    "--pages",
    type=int,
    help="Pages on the site, 100 to 100,000. [default: 100; catalog 20,000; news 2,000]",
)
@click.option(
    "--urls", help="For catalog and news: slug (default), id, nested, flat, query or language."
)
@click.option("--add-to-cart", help="For catalog: form (default) or fetch.")
@click.option("--change", multiple=True, metavar="KIND:FIELDS", help=CHANGE_HELP)
@click.option("--common", is_flag=True, help="Use the common format: no referrer or agent.")
@click.option("--cookies", is_flag=True, help="Add a field with a uid cookie.")
@click.option("--response-times", is_flag=True, help="Add a field with the response time: rt=.")
@click.option("--assets/--no-assets", default=True, help="Log styles, scripts and images.")
@click.option("--robots/--no-robots", default=True, help="Add crawlers, declared and disguised.")
@click.option("--live", is_flag=True, help="Append to --out in real time, from now, until stopped.")
@click.option("--history", help="With --live: begin a new file with this much past, such as 1d.")
@click.option(
    "--records", type=int, help="Write this many visitors' records for `mine`, not a log."
)
@click.option("--visits", default=5, type=float, help="With --records: mean visits of a visitor.")
@click.option("--visit-pages", default=2, type=float, help="With --records: mean pages in a visit.")
@click.pass_context
def simulate(
    context: click.Context,
    out: Path | None,
    truth: Path | None,
    seed: int,
    lines: int | None,
    duration: str | None,
    rate: float,
    start: str,
    shape: str,
    pages: int | None,
    urls: str | None,
    add_to_cart: str | None,
    change: tuple[str, ...],
    common: bool,
    cookies: bool,
    response_times: bool,
    assets: bool,
    robots: bool,
    live: bool,
    history: str | None,
    records: int | None,
    visits: float,
    visit_pages: float,
) -> None:
    """Write the access log of a simulated site, and what its visitors really did."""
    if records is not None:
        _reject_options(context, LOG_OPTIONS, "does not apply to --records")
        page_count = RECORD_PAGES if pages is None else pages
        write_records(SyntheticRecords(records, visits, visit_pages, page_count, seed), out, truth)
        return
    _reject_options(context, RECORD_OPTIONS, "needs --records")
    if lines is not None and duration is not None:
        raise UserError("give --lines or --duration, not both")
    site = build_site(shape, pages, seed, urls, add_to_cart)
    style = LogStyle(common, cookies, assets, robots, response_times)
    if live:
        _reject_options(context, ("truth", "lines", "start"), "does not apply to --live")
        if out is None or str(out) == "-":
            raise UserError("--live needs --out FILE")
        now, history_s = int(time.time()), 0 if history is None else parse_duration_option(history)
        if out.exists() and out.stat().st_size:
            history_s = 0
        changes = tuple(parse_change_option(text, now) for text in change)
        total_s = None if duration is None else history_s + parse_duration_option(duration)
        _write_live_log(
            SimulatedLog(Scenario(site, seed, rate, now - history_s, total_s, changes), style), out
        )
        return
    _reject_options(context, ("history",), "needs --live")
    start_time = parse_time_option(start)
    duration_s = (
        parse_duration_option("1d" if duration is None else duration) if lines is None else None
    )
    changes = tuple(parse_change_option(text, start_time) for text in change)
    scenario = Scenario(site, seed, rate, start_time, duration_s, changes)
    is_preview = (out, truth, lines, duration) == (None,) * 4 and sys.stdout.isatty()
    write_log(SimulatedLog(scenario, style, PREVIEW_LINES if is_preview else lines), out, truth)
    if is_preview:
        print("That is a sample. For a whole day, add --out access.log.", file=sys.stderr)


def _write_live_log(log: SimulatedLog, output_path: Path) -> None:
    """Append `log` to `output_path` in real time, until it ends or SIGINT or SIGTERM arrives."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        writer = LiveLogWriter(log, output_path)
        while not writer.has_ended:
            writer.write_until(time.time())
            time.sleep(LIVE_WRITE_INTERVAL_S)


def _reject_options(context: click.Context, names: tuple[str, ...], reason: str) -> None:
    """Raise `UserError` with `reason` if any option in `names` has a non-default value."""
    for option in context.command.params:
        default_values = option.to_info_dict()["default"], (), None
        if option.name in names and context.params[option.name] not in default_values:
            raise UserError(f"{'/'.join(option.opts + option.secondary_opts)} {reason}")
