"""Measures alerts and routes on simulated logs, through the parser and the whole pipeline.

Run as ``python -m bench.alerts [--scenarios NAME,...] [--seeds 20] [--verbose]``. Each seed's
fault-free log is processed once. An incident continues from a forked copy of that pipeline, at a
random time of the day or of the night. Logs are cached, so a second run only processes them.
"""

import argparse
import gc
import os
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from bench.alerts.logs import CachedLogs, call_in_fork, get_branch_time
from bench.alerts.peers import AdwinDetector, ThesisDetector
from bench.alerts.replay import FiringAlert, Replay
from bench.alerts.report import Result, print_details, print_tables
from bench.alerts.routes import score_routes
from bench.alerts.scenarios import (
    CATALOG,
    DEFAULT_GROUPS,
    GROUPS,
    MEASUREMENTS,
    QUIET_DAYS,
    ROUTE_PERIOD,
    Incident,
    Measurement,
    QuietRun,
    RouteRun,
)
from bench.peers import CACHE_DIRECTORY, install_packages
from clicksift.simulator import START
from schemas.times import DAY, HOUR

SESSION_CLOSE_S = 2 * HOUR
"""The time after `ROUTE_PERIOD` by which its sessions have closed."""


def get_measurement_time(measurement: Measurement, seed: int) -> int:
    """Return the event time up to which `measurement` needs the fault-free log."""
    if isinstance(measurement, QuietRun):
        return START + QUIET_DAYS * DAY
    if isinstance(measurement, RouteRun):
        return ROUTE_PERIOD.stop + SESSION_CLOSE_S
    return get_branch_time(measurement, seed)


def run_incident(
    replay: Replay, logs: CachedLogs, incident: Incident, seed: int
) -> dict[str, list[FiringAlert]]:
    """Continue `replay` with the log of `incident`, and return the alerts after its onset."""
    for chunk in logs.read_branch(incident):
        replay.add_chunk(chunk)
    onset = incident.draw_onset(seed)
    return {
        detector: [alert for alert in alerts if alert.at > onset]
        for detector, alerts in replay.collect_alerts().items()
    }


def take_measurement(
    replay: Replay, logs: CachedLogs, measurement: Measurement, seed: int
) -> Result:
    replay.flush()
    if isinstance(measurement, QuietRun):
        return Result(measurement.name, seed, replay.collect_alerts())
    if isinstance(measurement, RouteRun):
        has_languages = measurement.site.get_variant(seed)[1] == "language"
        score = score_routes(replay.view_counts, replay.kind_by_page, has_languages)
        return Result(measurement.name, seed, route_score=score)
    alerts = call_in_fork(partial(run_incident, replay, logs, measurement, seed))
    return Result(measurement.name, seed, alerts)


def run_site(cache_directory: Path, use_peers: bool, job: tuple[list[str], int]) -> list[Result]:
    """Take the named measurements, which share a site, for one seed."""
    names, seed = job
    pending = sorted(map(MEASUREMENTS.get, names), key=partial(get_measurement_time, seed=seed))
    site, incidents = pending[0].site, [item for item in pending if isinstance(item, Incident)]
    # A branch at midnight is generated with the day that it begins.
    last_time = max(get_measurement_time(m, seed) + isinstance(m, Incident) for m in pending)
    day_count = -((START - last_time) // DAY)
    logs = CachedLogs(cache_directory, site, seed)
    call_in_fork(partial(logs.generate_missing, day_count, incidents))
    has_peers = use_peers and not site.get_variant(seed)[1]
    peers = {"Equation 7.25": ThesisDetector(), "ADWIN": AdwinDetector()} if has_peers else {}
    replay = Replay(peers, has_thresholds=site == CATALOG)
    results = []
    for chunk in logs.read_days(day_count):
        replay.add_chunk(chunk)
        while pending and get_measurement_time(pending[0], seed) == chunk.end_time:
            results.append(take_measurement(replay, logs, pending.pop(0), seed))
        if not pending:
            break
    return results


def parse_scenarios(text: str) -> list[Measurement]:
    selected = {}
    for name in text.split(","):
        if name not in GROUPS and name not in MEASUREMENTS:
            raise argparse.ArgumentTypeError(f"there is no scenario or group {name!r}; see --help")
        selected |= {item.name: item for item in GROUPS.get(name) or [MEASUREMENTS[name]]}
    return list(selected.values())


def parse_options() -> argparse.Namespace:
    groups = (f"  {name}: {' '.join(item.name for item in g)}" for name, g in GROUPS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(("groups and their scenarios:", *groups)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "--scenarios",
        type=parse_scenarios,
        default=",".join(DEFAULT_GROUPS),
        help="scenarios or groups (default: %(default)s)",
    )
    add("--seeds", type=int, default=20, help="the number of seeds")
    add("--first-seed", type=int, default=200, help="consecutive seeds cycle through URL schemes")
    add("--cache", type=Path, default=CACHE_DIRECTORY / "alert-logs", help="the log directory")
    add("--jobs", type=int, default=1, help="the number of processes")
    add("--peers", action="store_true", help="add equation 7.25 and ADWIN, on 100-page sites")
    add("--verbose", action="store_true", help="print each alert, and each incorrect route")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    gc.set_threshold(200_000, 50, 100)
    if options.peers:
        install_packages("river==0.28.0")
    measurements = options.scenarios
    jobs = [
        ([item.name for item in measurements if item.site == site], seed)
        for seed in range(options.first_seed, options.first_seed + options.seeds)
        for site in dict.fromkeys(item.site for item in measurements)
    ]
    results = []
    with get_context("fork").Pool(options.jobs) as pool:
        for site_results in pool.imap(partial(run_site, options.cache, options.peers), jobs):
            results += site_results
            for result in site_results if options.verbose else ():
                print_details(MEASUREMENTS[result.name], result)
        pool.close()
        pool.join()
    print_tables(measurements, results)
    print(f"\n{sum(os.times()[:4]):.0f} CPU seconds")


if __name__ == "__main__":
    main()
