"""``clicksift mine``: runs the miners on records from a file instead of a log."""

import os
import sys
from collections.abc import Iterable
from typing import get_args

import click
lazy from msgspec import json

from schemas.errors import UserError
lazy from clicksift.mine_input import read_records
lazy from schemas.patterns import PatternKind, PruningMode
lazy from schemas.settings.templates import NavigationTemplate, parse_template
lazy from stream.mining.constrained_search import SearchConstraints, discover_constrained
lazy from stream.mining.measures import filter_patterns
lazy from stream.mining.pruning import iter_maximal_patterns
lazy from stream.mining.records import EncodedRecords
lazy from stream.mining.session_records import convert_support_to_count
lazy from stream.mining.templates import TemplateMatcher
lazy from stream.mining.tree import MiningResult, OverBudgetError, discover_patterns

PATTERN_BUDGET = 1_000_000
DEFAULT_SUPPORT = 0.01


@click.command()
@click.argument("kind", metavar="itemsets|sequences")
@click.argument("file")
@click.option(
    "--min-support",
    type=float,
    metavar="SHARE",
    help=f"Minimum fraction of records. [default: {DEFAULT_SUPPORT}]",
)
@click.option("--min-count", type=int, metavar="N", help="Minimum number of records.")
@click.option(
    "--prune",
    default="none",
    metavar="none|associative|partial|full",
    help="Drop the patterns that another contains under this relation.",
)
@click.option(
    "--min-confidence",
    default=0,
    type=float,
    metavar="SHARE",
    help="Minimum confidence.",
)
@click.option("--min-length", default=1, metavar="N", help="Minimum items per pattern.")
@click.option(
    "--max-length", type=int, metavar="N", help="Maximum items per pattern. [default: any]"
)
@click.option(
    "--template",
    multiple=True,
    metavar="TEXT",
    help="Keep the sequences that match, as in 'a | * , b'.",
)
def mine(
    kind: str,
    file: str,
    min_support: float | None,
    min_count: int | None,
    prune: str,
    min_confidence: float,
    min_length: int,
    max_length: int | None,
    template: tuple[str, ...],
) -> None:
    """Mine itemsets or sequences from records, and print them as JSON lines.

    FILE has one record per line, as plain items or SPMF (-1 ends a visit). It may be compressed;
    - is standard input.
    """
    kinds: dict[str, PatternKind] = {f"{name}s": name for name in get_args(PatternKind)}
    prunings: dict[str, PruningMode] = {name: name for name in get_args(PruningMode)}
    pattern_kind = _parse_choice("mine", kind, kinds)
    pruning = _parse_choice("--prune", prune, prunings)
    if min_support is not None and not 0 < min_support <= 1:
        raise UserError(f"--min-support must be above 0 and at most 1, not {min_support:g}")
    if min_count is not None and min_count < 1:
        raise UserError(f"--min-count must be at least 1, not {min_count}")
    if not 0 <= min_confidence <= 1:
        raise UserError(f"--min-confidence must be between 0 and 1, not {min_confidence:g}")
    effective_max_length = sys.maxsize if max_length is None else min(max_length, sys.maxsize)
    if not 1 <= min_length <= effective_max_length:
        raise UserError(
            f"--min-length must be at least 1 and cannot exceed --max-length, but is {min_length}"
        )
    templates = _parse_templates(list(template), is_sequence=pattern_kind == "sequence")
    if min_support is None:
        min_support = 0 if min_count else DEFAULT_SUPPORT

    records = read_records(file, pattern_kind)
    required_count = max(
        convert_support_to_count(min_support, records.record_count), min_count or 1
    )
    try:
        result = _search_patterns(
            records, min(required_count, records.record_count + 1), effective_max_length, templates
        )
    except OverBudgetError:
        raise UserError(
            f"more than {PATTERN_BUDGET:,} patterns are in at least {required_count:,} of the "
            f"{records.record_count:,} records; raise --min-support or --min-count"
        ) from None
    if min_confidence or min_length > 1:
        result = filter_patterns(result, min_length, min_confidence)
    _write_stdout(map(json.Encoder().encode_lines, iter_maximal_patterns(result, pruning)))


def _parse_templates(texts: list[str], is_sequence: bool) -> list[NavigationTemplate]:
    """Parse the --template values `texts`. Raise `UserError` if one is invalid."""
    if texts and not is_sequence:
        raise UserError("itemsets have no order, so --template is for sequences")
    try:
        return list(map(parse_template, texts))
    except ValueError as error:
        raise UserError(str(error)) from None


def _search_patterns(
    records: EncodedRecords, min_count: int, max_length: int, templates: list[NavigationTemplate]
) -> MiningResult:
    """Mine `records`. Raise `OverBudgetError` if there are over `PATTERN_BUDGET` patterns."""
    if not templates:
        return discover_patterns(
            records, min_count, PATTERN_BUDGET, max_length, fail_over_budget=True
        )
    constraints = SearchConstraints(TemplateMatcher(templates))
    return discover_constrained(
        records, min_count, PATTERN_BUDGET, max_length, constraints, fail_over_budget=True
    )


def _parse_choice[T](option_name: str, value: str, choices: dict[str, T]) -> T:
    """Return `choices[value]`, or raise a `UserError` that lists the choices."""
    if value not in choices:
        *others, last = choices
        raise UserError(f"{option_name} takes {', '.join(others)} or {last}, not {value!r}")
    return choices[value]


def _write_stdout(blocks: Iterable[bytes]) -> None:
    try:
        sys.stdout.buffer.writelines(blocks)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # The reader closed the pipe. Python flushes again at exit, so redirect stdout to the null
        # device.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
