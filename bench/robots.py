"""Measures how well people are counted among each type of disguised robot.

Run as ``python -m bench.robots``. It prints the table of docs/robots.md.
"""

from collections import Counter

import click

from clicksift.simulator import (
    ROBOT_TYPES,
    START,
    LogStyle,
    RobotTraffic,
    Scenario,
    SimulatedLog,
    build_site,
)
from schemas.settings.pipeline import Settings
from schemas.times import HOUR
from stream.pipeline.embedded import EmbeddedPipeline
from stream.pipeline.site_analytics import SiteOutput

VISITS_PER_HOUR, PAGE_COUNT = 100, 300


class SessionCounter(Counter[tuple[int, int]]):
    """A sink that counts sessions by visitor and start time."""

    def add(self, site: str, output: SiteOutput) -> None:
        sessions = output.sessions
        self.update(
            zip(sessions.rows["visitor"].tolist(), sessions.start_times.tolist(), strict=True)
        )


def count_sessions(
    seed: int, hours: int, style: LogStyle, *changes: RobotTraffic
) -> SessionCounter:
    site = build_site("shop", PAGE_COUNT, seed)
    scenario = Scenario(site, seed, VISITS_PER_HOUR, START, hours * HOUR, changes)
    sink = SessionCounter()
    pipeline = EmbeddedPipeline(Settings(), b"key", sink, live=False)
    text = "".join(SimulatedLog(scenario, style, lines=None).generate_blocks(lambda _: None))
    pipeline.process(pipeline.parser.process("0", "access.log", text.encode()), 0)
    pipeline.finish_input()
    return sink


@click.command()
@click.option("--seed", default=400, show_default=True)
@click.option("--hours", default=24, show_default=True)
@click.option("--factor", "factors", type=float, multiple=True, default=(1, 10), show_default=True)
def main(seed: int, hours: int, factors: tuple[float, ...]) -> None:
    """Print, for each type, the largest error in the count and share of people lost."""
    styles = LogStyle(), LogStyle(assets=False)
    baselines = [count_sessions(seed, hours, style) for style in styles]
    print(
        "| Robots | Count error | People lost | Count error, no assets | People lost, no assets |"
    )
    print("|---|---|---|---|---|")
    for robot_type in [name for name in ROBOT_TYPES if name != "staff"]:
        cells = []
        for style, expected in zip(styles, baselines, strict=True):
            runs = [
                count_sessions(seed, hours, style, RobotTraffic(robot_type, factor, start=START))
                for factor in factors
            ]
            error = max((run.total() - expected.total() for run in runs), key=abs)
            lost_count = max((expected - run).total() for run in runs)
            cells += [f"{error / expected.total():+.1%}", f"{lost_count / expected.total():.1%}"]
        print(f"| `{robot_type}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
