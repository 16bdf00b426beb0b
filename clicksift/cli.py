"""The ``clicksift`` command."""

import gc
import logging
import os
import sys
from difflib import get_close_matches
from importlib import import_module

import click

from agents.allocator import tune_allocator
from clicksift import __version__
from schemas.errors import UserError

COMMANDS = (
    *("analyze", "compare", "doctor", "watch", "ship", "worker", "export"),
    *("notify", "mine", "crawl", "simulate", "demo"),
)


class _CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in the order of `COMMANDS`, most used first, not alphabetically."""
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Suggest the closest command. Click does so from 8.4, which Faust does not allow."""
        is_unknown = cmd_name not in COMMANDS and not ctx.resilient_parsing
        if is_unknown and (close_matches := get_close_matches(cmd_name.lower(), COMMANDS, n=1)):
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {close_matches[0]!r}?")
        return super().get_command(ctx, cmd_name)


app = _CommandGroup(
    "clicksift",
    [getattr(import_module(f"clicksift.commands.{name}"), name) for name in COMMANDS],
    help="Sessions, paths, patterns and drift alerts from web server logs.",
    context_settings={"show_default": True},
)
click.version_option(__version__, message="%(prog)s %(version)s")(app)


def tune_process() -> None:
    """Configure BLAS, the garbage collector, the allocator and logging for this process."""
    # Nothing here multiplies matrices, and idle BLAS threads burn CPU time at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The stages allocate millions of objects and almost no cycles, so collect rarely.
    gc.set_threshold(200_000, 50, 100)
    tune_allocator()
    logging.basicConfig(format="clicksift: %(message)s")
    logging.getLogger("clicksift").setLevel(logging.INFO)


def main() -> None:
    tune_process()
    try:
        app(prog_name="clicksift")
    except UserError as error:
        sys.exit(f"clicksift: {error}")
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        sys.exit(f"clicksift: {prefix}{error.strerror or error}")
    except MemoryError:
        sys.exit("clicksift: out of memory; allow it more, or give it less input at a time")
    finally:
        gc.freeze()  # Skips the final garbage collection at exit.
