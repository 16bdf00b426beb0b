"""Findings on the errors that people met."""

from collections.abc import Iterator

from clicksift.findings.finding import MIN_COUNT, Finding, describe_period, format_percent
from schemas.requests import MIN_SERVER_ERROR_STATUS, RequestKind
from stream.insights.breakdowns import ErrorGroup
from stream.insights.session_table import SessionTable

MIN_ERROR_SUPPORT = 0.001
MISSING_STATUSES = (404, 410)
"""Other 4xx statuses are usually intended, as for a wrong password or a rate limit."""


def find_errors(table: SessionTable, groups: list[ErrorGroup]) -> Iterator[Finding]:
    """Yield the server errors and missing resources among `groups` that enough visitors met."""
    for group in groups:
        count, is_server_error = len(group.sessions), group.status >= MIN_SERVER_ERROR_STATUS
        is_missing = group.status in MISSING_STATUSES and group.kind != RequestKind.CALL
        is_frequent = group.visitor_count >= MIN_COUNT and count >= MIN_ERROR_SUPPORT * len(table)
        if not (is_frequent and (is_server_error or is_missing)):
            continue
        text = (
            f"{table.format_count(count)} sessions ({format_percent(count, len(table))}) got "
            f"{group.status} from {group.item}."
        )
        pages: tuple[str, ...] = (group.item,)
        if is_linked := bool(group.linking_pages) and 2 * group.linking_pages[0][1] >= count:
            page, page_count = group.linking_pages[0]
            share = "All" if page_count == count else format_percent(page_count, count)
            text += f" {share} of them came from {page}."
            pages = page, group.item
        if is_server_error:
            title, advice = "Server errors", "Look up these requests in the server's error log."
        elif group.kind == RequestKind.SCRIPT:
            title, advice = "A missing script or style", "Restore the file, or stop loading it."
        elif is_linked:
            title, advice = "Link to an error", "Correct the link, or redirect its target."
        else:
            title, advice = "A missing page", "Redirect it to the page that visitors expect."
        text += describe_period(table, group.sessions)
        yield Finding(title, text, pages, advice, count * table.stride)
