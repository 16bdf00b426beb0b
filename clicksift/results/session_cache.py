"""Keeps stored sessions in memory between refreshes of the live report, so each is read once."""

from collections import defaultdict
from collections.abc import Callable
from copy import copy

from clicksift.results.source import ResultSource, SessionReader
from stream.insights.session_table import SessionCollector


class SessionCache:
    """A bounded sample of each site's stored sessions."""

    def __init__(self) -> None:
        self._collectors: dict[str, SessionCollector] = defaultdict(SessionCollector)

    def remove_expired(self, get_oldest_close_time: Callable[[str], int]) -> None:
        """Drop the sessions that closed before the time that the callback gives for their site."""
        for key, collector in self._collectors.items():
            collector.remove_closed_before(get_oldest_close_time(key))

    def extend_source(self, source: ResultSource, read_open: SessionReader) -> ResultSource:
        """Add the sessions of `source`, which are the newly stored ones, to the cache.

        Return `source` with all cached sessions, and with the still open ones of `read_open`.
        """
        source = source.remove_excluded()
        open_source = source._replace(read_all_sessions=read_open).remove_excluded()
        collectors = {}
        for site in source.overview.sites:
            self._collectors[site.key].add_batches(source.read_sessions(site.key))
            collectors[site.key] = copy(self._collectors[site.key])
            collectors[site.key].add_batches(open_source.read_sessions(site.key))
        return source._replace(collectors=collectors)
