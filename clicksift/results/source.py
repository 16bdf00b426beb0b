"""The input from which results are computed, and its restriction to a selection of sessions."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from msgspec import structs

from schemas.alerts import Alert
from schemas.batches import Sessions
from schemas.errors import UserError
from schemas.times import MAX_WATERMARK, MIN_WATERMARK, format_time
from stream.aggregates.usage import MIN_VISITORS
from stream.core.cache import MemoCache
from stream.insights.breakdowns import count_segment_values
from stream.insights.selection import SessionSelection
from stream.insights.session_table import SessionCollector, collect_table
from stream.parsing.enrichment.pages import PageRules
from stream.pipeline.reaggregation import aggregate_sessions
from stream.pipeline.results import PipelineOverview, SiteOverview
from stream.sessions.exclusion import remove_pages

MAX_SUGGESTED_VALUES = 8
MIN_REAL_SITE_SESSIONS = 50

type SessionReader = Callable[[str], Iterable[Sessions]]
"""Takes a site key, and yields the site's sessions in batches, in order of closing."""


def _list_paths(alert: Alert) -> list[str]:
    """Return the paths in the pages and sentences of `alert`."""
    texts = *alert.pages, alert.text, *(evidence.text for evidence in alert.evidence)
    return [word.rstrip(".,") for word in " ".join(texts).split(" ") if word.startswith("/")]


class ResultSource(NamedTuple):
    """A pipeline's aggregates, with readers of each site's alerts and sessions by its key."""

    overview: PipelineOverview
    read_alerts: Callable[[str], list[Alert]]
    read_all_sessions: SessionReader
    uses_window: bool = False
    """Whether patterns are those of the current window, and not of all sessions."""
    collectors: Mapping[str, SessionCollector] = {}
    """By site key, the sessions that were collected earlier, which replace `read_sessions`."""

    def list_sites(self) -> list[SiteOverview]:
        """Return the sites to report. Beside a real site, one with hardly a session is forged."""
        sites = self.overview.sites
        counts = [(site.unfiltered or site.snapshot).totals.sessions for site in sites]
        if self.overview.settings.site or max(counts, default=0) < MIN_REAL_SITE_SESSIONS:
            return sites
        return [site for site, count in zip(sites, counts, strict=True) if count >= MIN_VISITORS]

    def read_sessions(self, key: str) -> Iterable[Sessions]:
        """Yield the sessions to analyse, which are those within the limit of their network."""
        return filter(None, map(Sessions.drop_over_limit, self.read_all_sessions(key)))

    def get_time_range(self) -> tuple[int, int]:
        """Return the first session's start and the second after the last view, or zeros."""
        totals = [
            site.snapshot.totals for site in self.overview.sites if site.snapshot.totals.views
        ]
        return min((t.start for t in totals), default=0), max(
            (t.end + 1 for t in totals), default=0
        )

    def remove_excluded(self) -> ResultSource:
        """Return a source whose stored sessions and alerts lack the pages that are now excluded."""
        if not (globs := self.overview.settings.exclude):
            return self
        is_excluded = MemoCache(PageRules((), globs).is_excluded).__getitem__

        def read_sessions(key: str) -> Iterable[Sessions]:
            return filter(
                None, (remove_pages(each, is_excluded) for each in self.read_all_sessions(key))
            )

        def read_alerts(key: str) -> list[Alert]:
            alerts = self.read_alerts(key)
            excluded_ids = {
                alert.id for alert in alerts if any(map(is_excluded, _list_paths(alert)))
            }
            return [alert for alert in alerts if alert.id not in excluded_ids]

        return self._replace(read_all_sessions=read_sessions, read_alerts=read_alerts)

    def get_current_alerts(self, site: SiteOverview) -> list[Alert]:
        """Return the alerts of `site`, with the current text and counts of its open incidents."""
        current = {alert.id: alert for alert in site.snapshot.alert_status.firing}
        alerts = list(self.read_alerts(site.key))
        for index, alert in reversed(list(enumerate(alerts))):
            if (update := current.pop(alert.id, None)) and alert.state == "firing":
                alerts[index] = structs.replace(update, at=alert.at)
        return alerts

    def select(self, selection: SessionSelection) -> ResultSource:
        """Return a source of the sessions in `selection`, and of the incidents in its range.

        Raise `UserError` if it has no session.
        """
        if selection == SessionSelection():
            return self
        routers = {site.key: site.snapshot.router for site in self.overview.sites}

        def read_sessions(key: str) -> Iterable[Sessions]:
            return selection.filter_batches(self.read_all_sessions(key), routers[key])

        def read_alerts(key: str) -> list[Alert]:
            alerts = self.read_alerts(key)
            earlier = {a.id for a in alerts if a.state == "resolved" and a.at < selection.since}
            begun = {a.id for a in alerts if (a.onset or a.at) < selection.until}
            return [alert for alert in alerts if alert.id in begun - earlier]

        settings = self.overview.settings
        selected = ResultSource(self.overview, read_alerts, read_sessions)
        sites = [
            site._replace(
                snapshot=aggregate_sessions(
                    site.snapshot, selected.read_sessions(site.key), settings
                ),
                unfiltered=site.snapshot,
            )
            for site in self.overview.sites
        ]
        if not any(site.snapshot.totals.sessions for site in sites):
            raise UserError(f"no session matches: {self._describe_choices(selection)}")
        return selected._replace(overview=self.overview._replace(sites=sites))

    def _describe_choices(self, selection: SessionSelection) -> str:
        """Describe the time range and the segment values that `selection` could have chosen."""
        start, end = self.get_time_range()
        if not end:
            return "the log has no sessions"
        choices = []
        if selection[:2] != (MIN_WATERMARK, MAX_WATERMARK):
            choices.append(f"the sessions are from {format_time(start)} to {format_time(end)}")
        site = max(self.overview.sites, key=lambda site: site.snapshot.totals.sessions)
        table = collect_table(self.read_sessions(site.key), site.snapshot.router)
        for dimension in selection.values_by_dimension:
            values = count_segment_values(table, dimension)[:MAX_SUGGESTED_VALUES]
            names = ", ".join(repr(value) for value, _ in values)
            choices.append(
                f"the commonest values of {dimension} are {names}"
                if names
                else f"none has a {dimension}"
            )
        return "; ".join(choices)
