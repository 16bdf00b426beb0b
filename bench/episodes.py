"""Repeats the experiment of the thesis's Tables 8.4 and 8.5 on simulated logs.

    python -m bench.episodes

A planted rule is discovered if its pair is frequent among the episodes and its confidence is at
least `MIN_CONFIDENCE`. Its actual confidence is measured on the simulator's true sessions.
"""

import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from clicksift.simulator import LogStyle, Scenario, SimulatedLog, build_site

SHAPES = ("sparse", "medium", "dense")
SEEDS = (1, 2, 3)
MIN_SUPPORT, MIN_CONFIDENCE = 0.005, 0.25
METHODS = {
    **{
        f"Time window, {minutes} min": f'method = "time-window", window = "{minutes}m"'
        for minutes in (2, 10, 20, 30)
    },
    **{
        f"Reference length, {share}%": 'method = "reference-length", keep = "media-only", '
        f"auxiliary_share = {share / 100}"
        for share in (50, 65, 80)
    },
    "Maximal forward reference": 'method = "maximal-forward", keep = "media-only"',
}
SETTINGS = "pattern_budget = 20000\n" + "".join(
    f'[[analysis.queries]]\nname = "{name}"\nkind = "itemsets"\nmax_length = 2\n'
    f"min_support = {MIN_SUPPORT}\nepisodes = {{{options}}}\n"
    for name, options in METHODS.items()
)


def run_analyze(directory, scenario, settings, *flags):
    """Run `analyze` on the log of `scenario`, and return the true sessions."""
    truth = []
    with (directory / "access.log").open("w") as log:
        log.writelines(SimulatedLog(scenario, LogStyle(), lines=None).generate_blocks(truth.append))
    (directory / "settings.toml").write_text(settings)
    command = [sys.executable, "-m", "clicksift", "analyze", directory / "access.log", *flags]
    command += ["--config", directory / "settings.toml", "--out", directory / "out"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return truth


def measure_confidence_ratios(directory, shape, seed):
    """Return reported / actual confidence of each method's rules, and the number planted."""
    site = build_site(shape, seed=seed)
    truth = run_analyze(directory, Scenario(site=site, seed=seed), SETTINGS)
    page_sets = [{view.page for view in session.views} for session in truth]
    lines = (directory / "out" / "patterns.jsonl").read_text().splitlines()
    rules = {
        (pattern["query"], rule["given"], *pattern["pages"]): rule["confidence"]
        for pattern in map(json.loads, lines)
        if "query" in pattern
        for rule in pattern["rules"]
    }
    ratios = {name: [] for name in METHODS}
    for planted in site.associations:
        first, second = planted.first.path, planted.second.path
        actual = fmean(second in pages for pages in page_sets if first in pages)
        for name in METHODS:
            if (
                reported := rules.get((name, first, *sorted((first, second))), 0)
            ) >= MIN_CONFIDENCE:
                ratios[name].append(reported / actual)
    return ratios, len(site.associations)


def main():
    rows = {name: [] for name in METHODS}
    with TemporaryDirectory() as directory:
        for shape in SHAPES:
            runs = [measure_confidence_ratios(Path(directory), shape, seed) for seed in SEEDS]
            planted = sum(count for _, count in runs)
            for name, row in rows.items():
                all_ratios = [ratio for ratios, _ in runs for ratio in ratios[name]]
                mean_ratio = f"{fmean(all_ratios):.2f}" if all_ratios else "none"
                row.append(f"{len(all_ratios)}/{planted}, {mean_ratio}")
    print("| Method |", " | ".join(SHAPES), "|")
    for name, row in rows.items():
        print("|", name, "|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
