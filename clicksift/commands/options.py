"""The flags that several commands share."""

from collections.abc import Callable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import click
from click import option

lazy from clicksift.config import load_settings
lazy from clicksift.selection_flags import SelectionFlags, parse_selection
lazy from schemas.settings.pipeline import Settings

PATH_TYPE = click.Path(path_type=Path, readable=False)
"""Not checked by click: the code that opens the path reports its errors."""

logs = click.argument("logs", metavar="LOG...", nargs=-1, required=True)
config = option("--config", type=PATH_TYPE, metavar="FILE", help="Settings, as TOML.")
site = option(
    "--site",
    multiple=True,
    metavar="HOST",
    help="A site's host, with commas between aliases. [default: inferred]",
)
site_map = option(
    "--site-map", type=PATH_TYPE, metavar="FILE", help="The site's files and links, as JSON."
)
sessions = option(
    "--sessions", metavar="auto|id|referrer|timeout", help="How to find sessions. [default: auto]"
)
keep_robots = option("--keep-robots", is_flag=True, default=None, help="Count robots as people.")
window = option("--window", metavar="TIME", help="What a window spans. [default: 1h]")
slide = option("--slide", metavar="TIME", help="How far it moves. [default: 5m]")
min_support = option(
    "--min-support", metavar="SHARE", help="The least support of a pattern. [default: 0.01]"
)
out = option(
    "--out",
    type=PATH_TYPE,
    default="clicksift-results",
    metavar="DIR",
    help="The output directory.",
)
state = option(
    "--state",
    type=PATH_TYPE,
    required=True,
    metavar="DIR",
    help="Where the pipeline keeps its state.",
)
listen_if_free = option(
    "--listen", metavar="HOST:PORT", help="Where to serve. [default: 127.0.0.1:9477, if it is free]"
)
parquet = option("--parquet", is_flag=True, help="Also write Parquet tables. Needs pyarrow.")
since = option(
    "--since", metavar="TIME", help="Keep sessions from this date or time on, or of the last 7d."
)
until = option("--until", metavar="TIME", help="Keep sessions that start before this.")
filters = option(
    "--filter",
    "filters",
    multiple=True,
    metavar="DIMENSION=VALUE",
    help="Keep a segment, such as device=iPhone.",
)
once = option("--once", is_flag=True, help="Read to the current end, then exit.")

SETTING_FLAGS = ("site", "site_map", "sessions", "keep_robots", "window", "slide", "min_support")


def add_settings_options[F: Callable[..., None]](command: F) -> F:
    """Decorate `command` with `--config` and every option in `SETTING_FLAGS`."""
    decorators = config, site, site_map, sessions, keep_robots, window, slide, min_support
    return reduce(lambda decorated, decorator: decorator(decorated), reversed(decorators), command)


def add_selection_options[F: Callable[..., None]](command: F) -> F:
    """Decorate `command` with the options that `parse_selection_flags` reads."""
    return since(until(filters(command)))


def parse_selection_flags(flags: Mapping[str, Any], timezone: str) -> SelectionFlags:
    return parse_selection(flags["since"], flags["until"], flags["filters"], timezone)


def load_settings_from_flags(flags: Mapping[str, Any]) -> Settings:
    """Return the settings that `flags` specify. A command may define only some of the flags."""
    overrides = {name: flags.get(name) for name in SETTING_FLAGS}
    return load_settings(
        flags["config"], overrides | {"site": list(overrides["site"] or ()) or None}
    )
