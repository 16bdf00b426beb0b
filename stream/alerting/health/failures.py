"""Monitors the share of visitors who meet errors or slow responses, by route and for the site."""

from collections import defaultdict
from math import log

from msgspec import Struct, structs

from schemas.alerts import Anomaly
from schemas.requests import MIN_ERROR_STATUS, MIN_SERVER_ERROR_STATUS, RequestKind
from schemas.segments import UNKNOWN_CLIENT_VALUE
from schemas.settings.pipeline import Settings
from schemas.times import DAY, HOUR, MINUTE
from stream.alerting.health.failure_model import (
    SLOW_MARGIN_MS,
    RouteBaseline,
    Symptom,
    is_large_increase,
)
from stream.alerting.health.failure_run import SITE, Failure, FailureRun, count_visitors
from stream.alerting.health.request_groups import RequestGroups, RouteTrials
from stream.alerting.health.run import ERROR_BUDGET_SHARE, Counts, compute_log_threshold
from stream.core.stage import Stage
from stream.core.state import Table
from stream.parsing.enrichment.asset_versions import split_version
from stream.routes.goal_names import is_main_step

MAX_ROUTES, MAX_RUNS = 800, 200
MIN_VISITORS = {Symptom.SERVER_ERROR: 3, Symptom.CLIENT_ERROR: 5, Symptom.SLOW_RESPONSE: 5}
MIN_NETWORKS, MIN_SINGLE_CLIENT_VISITORS = 3, 50
MAX_BURST_S, MIN_BURST_VISITORS = 2 * MINUTE, 20
"""Failures within this time, as during a restart, are reported only for this many visitors."""
MIN_WORKING_TRIALS = 10
"""A client error counts on a route that has had this many trials without one."""
MAX_RUN_AGE_S, MIN_CUSUM = 6 * HOUR, 0.1
"""A run that is not significant by this age, or has less evidence than this, is discarded."""
MIN_FLOW_SHARE = 0.002
"""An action is part of a main flow if at least this share of visitors send it."""
ROUTES_PER_VISITOR = 4
"""About how many routes, including the site, count one visitor as a trial in a slide."""
MAIN_ROUTE_SHARE = 0.8
"""A route with this share of the site's failures is reported instead of the site."""
SUPPORTING_EVIDENCE_SHARE = 0.5
"""A run with this share of the required evidence may join an incident."""
_TRIAL_COLUMNS = ["event_time", "visitor", "network_hash", "status", "response_time_ms"]
_TRIAL_COLUMNS += ["linked_from_route", "device", "browser_version"]

type _SlideFailures = defaultdict[tuple[str, Symptom], list[Failure]]


class _SiteState(Struct, forbid_unknown_fields=True):
    max_network_count: int = 0
    """The most networks in one slide, which is small if the log has a proxy's address."""


class FailureMonitor:
    """Learns each route's baseline, and tests the slides that have failures against it."""

    def __init__(self, stage: Stage, settings: Settings) -> None:
        self._settings = settings
        self._log_threshold = compute_log_threshold(settings, ERROR_BUDGET_SHARE / len(Symptom))
        self._baselines: Table[str, RouteBaseline] = stage.declare_table("routes", RouteBaseline)
        self._runs: Table[str, FailureRun] = stage.declare_table("failure_runs", FailureRun)
        self._senders: Table[str, str] = stage.declare_table("action_senders", str)
        """The route of a page that sent each action."""
        self._site = stage.declare_value("site", _SiteState())

    def reset_baselines(self) -> None:
        """Learn each route again, because other requests are counted from now on."""
        for key in [key for key, run in self._runs.items() if not run.fired_at]:
            self._runs.remove(key)
        for name, baseline in self._baselines.items():
            self._baselines.put(name, RouteBaseline(baseline.day))

    def process_slide(self, groups: RequestGroups, index: int, start: int) -> list[Anomaly]:
        """Test and learn slide `index` of `groups`, and return the updates of its anomalies."""
        end = start + self._settings.slide_s
        if groups.network_counts[index] > self._site.value.max_network_count:
            self._site.edit().max_network_count = groups.network_counts[index]
        failures: _SlideFailures = defaultdict(list)
        routes = self._collect_failures(groups, index, start, failures)
        anomalies = []
        if failures or self._runs:
            self._update_runs(groups, index, start, routes, failures)
            anomalies = self._report_runs(end)
        for route in routes.values():
            self._learn_route(route, start, end)
        for (name, symptom), listed in failures.items():
            self._baselines[name].recent[-1].failures[symptom] += count_visitors(listed)
        if len(self._baselines) > MAX_ROUTES:
            self._evict_routes(start)
        return anomalies

    def _collect_failures(
        self, groups: RequestGroups, index: int, start: int, failures: _SlideFailures
    ) -> dict[str, RouteTrials]:
        """Fill `failures`, and return the trials of each route and of the site, by name."""
        routes, timed_count, log_time_sum, square_sum = {}, 0, 0.0, 0.0
        visitor_count = groups.visitor_counts[index]
        for route in groups.iter_routes(index):
            if route.kind == RequestKind.SCRIPT:
                # Downloads are sampled, and most visitors have a cached copy: all count as trials.
                name = split_version(route.name)[0]
                routes[name] = RouteTrials(name, route.kind, 0, visitor_count, 0, 0, 0, 0, 0)
                self._update_script_baseline(name, start)
                self._list_failures(groups, route._replace(name=name), None, failures)
                continue
            routes[route.name] = route
            baseline = self._get_baseline(route.name, start)
            if route.max_status >= MIN_ERROR_STATUS or route.max_time_ms > SLOW_MARGIN_MS:
                self._list_failures(groups, route, baseline.compute_slow_threshold_ms(), failures)
            if route.kind == RequestKind.ACTION and route.name not in self._senders:
                senders = groups.trials["linked_from_route"][route.start : route.end].tolist()
                self._senders.put(route.name, max(groups.dictionary[code] for code in senders))
            timed_count += route.timed_count
            log_time_sum += route.log_time_sum
            square_sum += route.log_time_square_sum
        if visitor_count:
            self._get_baseline(SITE, start)
            times = timed_count, log_time_sum, square_sum
            routes[SITE] = RouteTrials(SITE, 0, 0, visitor_count, 0, 0, *times)
        return routes

    def _list_failures(
        self,
        groups: RequestGroups,
        route: RouteTrials,
        slow_threshold_ms: float | None,
        failures: _SlideFailures,
    ) -> None:
        """Add the failed and slow trials of `route` to `failures`, for it and for the site."""
        trials, baseline = groups.trials[route.start : route.end], self._baselines[route.name]
        is_failed = trials["status"] >= MIN_ERROR_STATUS
        if slow_threshold_ms:
            is_failed |= trials["response_time_ms"] > slow_threshold_ms
        has_worked = _has_enough_successes(baseline)
        strings = groups.dictionary
        for *values, referrer, device, browser in trials[is_failed][_TRIAL_COLUMNS].tolist():
            client = f"{strings[device]} {strings[browser]}"
            failure = Failure._make((*values, route.name, strings[referrer], client))
            if failure.status >= MIN_SERVER_ERROR_STATUS:
                symptom = Symptom.SERVER_ERROR
            elif failure.status >= MIN_ERROR_STATUS:
                symptom = Symptom.CLIENT_ERROR
            else:
                symptom = Symptom.SLOW_RESPONSE
            failures[route.name, symptom].append(failure)
            if route.kind != RequestKind.SCRIPT and (has_worked or symptom != Symptom.CLIENT_ERROR):
                failures[SITE, symptom].append(failure)

    def _get_baseline(self, name: str, event_time: int) -> RouteBaseline:
        """Return the baseline of `name` for modification, decayed to `event_time`."""
        baseline = self._baselines.get(name) or RouteBaseline(event_time // DAY)
        baseline.decay_to(event_time)
        return self._baselines.put(name, baseline)

    def _update_script_baseline(self, name: str, event_time: int) -> None:
        """Update the baseline of the script `name`, whose trials are those of the site."""
        baseline, site = self._get_baseline(name, event_time), self._get_baseline(SITE, event_time)
        if not baseline.trials:
            baseline.recent = [
                structs.replace(point, failures=[0] * len(Symptom)) for point in site.recent
            ]
        baseline.trials, baseline.trial_pairs = site.trials, site.trial_pairs

    def _update_runs(
        self,
        groups: RequestGroups,
        index: int,
        start: int,
        routes: dict[str, RouteTrials],
        failures: _SlideFailures,
    ) -> None:
        """Add slide `index` of `groups`, which begins at `start`, to the open runs and new ones."""
        end = start + self._settings.slide_s
        for (name, symptom), listed in failures.items():
            if (key := _format_key(symptom, name)) not in self._runs:
                self._runs.put(key, self._create_run(routes[name], symptom, listed))
        for key, run in self._runs.items():
            counts_all_visitors = run.name == SITE or run.kind == RequestKind.SCRIPT
            if not (route := routes.get(SITE if counts_all_visitors else run.name)):
                continue
            listed = failures.get((run.name, run.symptom), [])
            trial_count, visitor_count = route.end - route.start, groups.visitor_counts[index]
            failure_count = count_visitors(listed)
            if run.onset >= start and failure_count > 1:  # Earlier trials would dilute the rate.
                trial_count = visitor_count = groups.count_visitors(index, run.onset, None)
                if not counts_all_visitors:
                    trial_count = groups.count_visitors(index, run.onset, route)
            run.site_visitors += Counts(start, end, failure_count, visitor_count)
            counts = Counts(start, end, failure_count, trial_count)
            run.add_slide(counts, route, listed, self._settings.timeout_s)
            self._runs.mark_dirty(key)

    def _create_run(
        self, route: RouteTrials, symptom: Symptom, failures: list[Failure]
    ) -> FailureRun:
        baseline = self._baselines[route.name]
        mean, concentration = baseline.estimate_distribution(symptom)
        return FailureRun(
            name=route.name,
            kind=route.kind,
            symptom=symptom,
            mean=mean,
            concentration=concentration,
            usual_log_time=baseline.estimate_log_time(),
            onset=min(failure.event_time for failure in failures),
            points=[point.get_chart_counts(symptom) for point in baseline.recent],
        )

    def _report_runs(self, end: int) -> list[Anomaly]:
        """Fire and end runs after the slide that ends at `end`, and return their anomalies."""
        settings, anomalies = self._settings, []
        # The site comes first, so that it can subsume its routes.
        for key, run in sorted(self._runs.items(), key=lambda entry: _get_sort_key(entry[1])):
            if key not in self._runs:
                continue
            if run.fired_at:
                is_accepted = end >= run.fired_at + settings.alerts.accept_after_s
                is_ended = run.has_recovered or is_accepted
                anomalies.append(run.build_anomaly(end, settings, is_ended=is_ended))
                if is_ended:
                    self._end_firing_run(key)
            elif run.cusum < MIN_CUSUM or end > run.onset + MAX_RUN_AGE_S:
                self._end_run(key)
            elif self._is_represented(run):
                run.is_represented = True
                self._runs.mark_dirty(key)
            elif (evidence := self._measure_evidence(run)) >= 1:
                run.fired_at, run.is_in_flow, run.is_represented = (
                    end,
                    self._is_in_flow(run.name),
                    False,
                )
                self._runs.mark_dirty(key)
                anomalies.append(run.build_anomaly(end, settings))
            elif evidence >= SUPPORTING_EVIDENCE_SHARE and run.name != SITE:
                anomalies.append(run.build_anomaly(end, settings))
        if len(self._runs) > MAX_RUNS:
            weakest_first = sorted(self._runs, key=lambda key: (self._runs[key].cusum, key))
            for key in weakest_first[:-MAX_RUNS]:
                if not self._runs[key].fired_at:
                    self._end_run(key)
        return anomalies

    def _measure_evidence(self, run: FailureRun) -> float:
        """Return the evidence of `run` relative to that which fires it, or 0 if it is too small.

        A route's share of the false-alarm budget is proportional to its traffic.
        """
        baseline, rate = self._baselines[run.name], run.counts.ratio
        if (
            run.session_count < MIN_VISITORS[run.symptom]
            or (run.session_count < MIN_BURST_VISITORS and run.last_time - run.onset < MAX_BURST_S)
            or (run.symptom == Symptom.CLIENT_ERROR and self._is_one_client(run))
            or len(run.networks) < min(MIN_NETWORKS, self._site.value.max_network_count)
            or not is_large_increase(run.symptom, run.mean, rate)
            or (run.symptom == Symptom.CLIENT_ERROR and run.mean > 1 / 2)
        ):
            return 0
        share = max(baseline.trials / max(self._baselines[SITE].trials, 1), 1 / MAX_ROUTES)
        return run.cusum / (self._log_threshold - log(min(share, 1) / ROUTES_PER_VISITOR))

    def _is_one_client(self, run: FailureRun) -> bool:
        """Return whether few visitors fail, all in one kind of browser, as a blocked robot does."""
        return (
            len(run.clients) == 1
            and not run.clients[0].startswith(UNKNOWN_CLIENT_VALUE)
            and run.session_count < MIN_SINGLE_CLIENT_VISITORS
        )

    def _is_represented(self, run: FailureRun) -> bool:
        """Return whether the site's run subsumes a route's `run`, or the reverse."""
        site_run = self._runs.get(_format_key(run.symptom, SITE))
        if run is not site_run:
            return bool(site_run and site_run.fired_at)
        main_route = run.find_main_route(MAIN_ROUTE_SHARE)
        main_run = self._runs.get(_format_key(run.symptom, main_route or ""))
        if main_run and (main_run.fired_at or self._measure_evidence(main_run) >= 1):
            return True
        fired_routes = [
            other.name
            for other in self._runs.values()
            if other.fired_at and other.symptom == run.symptom
        ]
        explained_count = sum(run.routes.get(name, 0) for name in fired_routes)
        return explained_count >= MAIN_ROUTE_SHARE * run.failure_count

    def _is_in_flow(self, name: str) -> bool:
        """Return whether `name` is named like a goal, is a commonly used action or sends one."""
        min_trials = MIN_FLOW_SHARE * self._baselines[SITE].trials
        return is_main_step(name) or any(
            name in (action, sender) and self._baselines[action].trials >= min_trials
            for action, sender in self._senders.items()
        )

    def _end_firing_run(self, key: str) -> None:
        """End the run at `key`, and the runs that it subsumes."""
        run = self._runs[key]
        represented_keys = [
            other_key
            for other_key, other in self._runs.items()
            if other.is_represented
            and other.symptom == run.symptom
            and SITE in (run.name, other.name)
        ]
        for ended_key in (key, *represented_keys):
            self._end_run(ended_key, is_new_baseline=not run.has_recovered)

    def _end_run(self, key: str, *, is_new_baseline: bool = False) -> None:
        """Remove the run at `key`, and add its unlearned failures to its route's baseline.

        If `is_new_baseline`, the baseline adopts the run's failure rate instead.
        """
        run = self._runs.remove(key)
        baseline = self._baselines.put(run.name, self._baselines[run.name])
        if is_new_baseline:
            baseline.adopt_rate(run.symptom, (run.counts + run.recovery).ratio)
        elif not run.is_represented:
            baseline.failures[run.symptom] += run.unlearned_failures
            baseline.failure_pairs[run.symptom] += run.unlearned_pairs

    def _learn_route(self, route: RouteTrials, start: int, end: int) -> None:
        """Learn the trials of `route`, and their times unless they may be slow."""
        baseline = self._baselines[route.name]
        point = baseline.add_trials(start, end, route.end - route.start)
        if route.timed_count:
            point.timed_count += route.timed_count
            point.log_time_sum += route.log_time_sum
            if _format_key(Symptom.SLOW_RESPONSE, route.name) not in self._runs:
                baseline.timed_count += route.timed_count
                baseline.log_time_sum += route.log_time_sum
                baseline.log_time_square_sum += route.log_time_square_sum

    def _evict_routes(self, event_time: int) -> None:
        """Remove the least used quarter of the routes, apart from those with a run."""
        retained = {SITE, *(run.name for run in self._runs.values())}
        trials = {
            name: self._get_baseline(name, event_time).trials for name in list(self._baselines)
        }
        for name in sorted(sorted(trials), key=trials.__getitem__)[: -MAX_ROUTES * 3 // 4]:
            if name not in retained:
                self._baselines.remove(name)
                if name in self._senders:
                    self._senders.remove(name)


def _format_key(symptom: Symptom, name: str) -> str:
    return f"{symptom:d} {name}"


def _has_enough_successes(baseline: RouteBaseline) -> bool:
    """Return whether the successes reach both `MIN_WORKING_TRIALS` and the client errors."""
    failure_count = baseline.failures[Symptom.CLIENT_ERROR]
    return baseline.trials - failure_count >= max(MIN_WORKING_TRIALS, failure_count)


def _get_sort_key(run: FailureRun) -> tuple[bool, bool, int, str, int]:
    """Order the site first and scripts last, then by descending `session_count`."""
    is_script = run.kind == RequestKind.SCRIPT
    return run.name != SITE, is_script, -run.session_count, run.name, run.symptom
