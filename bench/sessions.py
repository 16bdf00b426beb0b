"""Compares Clicksift's sessionization with timeout-only sessionization in DuckDB and Polars.

Run as ``python -m bench.sessions [LINES]``. Each implementation is a single-threaded process that
prints its session count. The others drop assets by extension, and robots by "bot" in the user
agent.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import peers
from bench.timing import CLICKSIFT, check_result, measure_process

PEERS = "duckdb==2.0.1", "polars==2.2.0", "polars-runtime-32==2.2.0"
NON_PAGE_PATTERN = r"\.(css|js|png|jpg|gif|svg|ico|webp|woff2|txt)|^/api/"
ROBOT_PATTERN = "(?i)bot|crawl|spider"
TIMEOUT_S = 1800


def count_with_clicksift(log):
    import gc

    from agents.batch import driver
    from schemas.settings.pipeline import Settings
    from stream.pipeline import embedded

    class SessionCounter:
        sessions = 0

        def process(self, activity, watermark):
            SessionCounter.sessions += len(activity.sessions)

        def add(self, site, output):
            pass

    gc.set_threshold(200_000, 50, 100)
    embedded.SiteAnalytics = lambda *_, **__: SessionCounter()
    driver.process_files(
        embedded.EmbeddedPipeline(Settings(), b"key", SessionCounter(), live=False), {log: 1}, bool
    )
    return SessionCounter.sessions


def count_with_duckdb(log):
    import duckdb

    query = f"""
        with pages as (
            select column0 as address, column9 as agent, split_part(column5, ' ', 2) as path,
                epoch(strptime(column3, '[%d/%b/%Y:%H:%M:%S')) as seen
            from read_csv(?, delim = ' ', quote = '"', header = false, all_varchar = true)
            where column6 in ('200', '304')
                and not regexp_matches(split_part(column5, ' ', 2), '{NON_PAGE_PATTERN}')
                and not regexp_matches(column9, '{ROBOT_PATTERN}')
        ), marked as (
            select *, coalesce(seen - lag(seen) over visitor > {TIMEOUT_S}, true) as opens
            from pages window visitor as (partition by address, agent order by seen)
        ), numbered as (
            select *, sum(opens::int) over (partition by address, agent order by seen) as session
            from marked
        )
        select count(*), sum(len(paths)) from (
            select list(path order by seen) as paths from numbered group by address, agent, session
        )"""
    return duckdb.connect(config={"threads": 1}).execute(query, [log]).fetchone()[0]


def count_with_polars(log):
    import polars as pl

    names = ["address", "a", "b", "time", "zone", "request", "status", "size", "from", "agent"]
    lines = pl.scan_csv(log, separator=" ", has_header=False, new_columns=names, infer_schema=False)
    visitor = "address", "agent"
    sessions = (
        lines.with_columns(path=pl.col("request").str.split(" ").list.get(1, null_on_oob=True))
        .filter(pl.col("status").is_in(["200", "304"]))
        .filter(
            ~pl.col("path").str.contains(NON_PAGE_PATTERN)
            & ~pl.col("agent").str.contains(ROBOT_PATTERN)
        )
        .with_columns(seen=pl.col("time").str.to_datetime("[%d/%b/%Y:%H:%M:%S").dt.epoch("s"))
        .sort(*visitor, "seen")
        .with_columns(
            session=(
                (pl.col("seen").diff() > TIMEOUT_S)
                | pl.any_horizontal(pl.col(key) != pl.col(key).shift() for key in visitor)
            )
            .fill_null(True)
            .cum_sum()
        )
        .group_by("session")
        .agg("path")
    )
    return sessions.collect().height


IMPLEMENTATIONS = {
    "clicksift": count_with_clicksift,
    "duckdb": count_with_duckdb,
    "polars": count_with_polars,
}


def main(lines="10000000"):
    one_thread = os.environ | {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with TemporaryDirectory() as directory:
        log = Path(directory, "access.log")
        measure_process(*CLICKSIFT, "simulate", "--lines", lines, "--seed", 100, "--out", log)
        costs = {
            name: measure_process(sys.executable, "-m", "bench.sessions", name, log, env=one_thread)
            for name in IMPLEMENTATIONS
        }
    clicksift_cost = costs["clicksift"]
    print(f"| {int(lines):,} lines | Sessions | Cost | Clicksift's speed against it |")
    print("|---|---|---|---|")
    for name, measured in costs.items():
        sessions = int(measured.output)
        check_result(
            abs(sessions / int(clicksift_cost.output) - 1) < 0.1,
            f"{name} found {sessions} sessions",
        )
        print(
            f"| {name} | {sessions:,} | {measured} | {measured.cpu_s / clicksift_cost.cpu_s:.2f} |"
        )


if __name__ == "__main__":
    peers.install_packages(*PEERS)
    if len(sys.argv) == 3:
        print(IMPLEMENTATIONS[sys.argv[1]](sys.argv[2]))
    else:
        main(*sys.argv[1:])
