"""The streaming objective filter (thesis 7.2.2): a set of rates, tested in every micro-batch.

Each rate has CUSUMs for a small, a medium and a large change in each direction. A CUSUM only
locates a possible onset. The counts since then get a z-score that accounts for overdispersion,
which must exceed the critical value for the parameter's share of the false-alarm budget.
"""

from collections.abc import Collection, Iterable
from heapq import heappop

import numpy as np
from msgspec import Struct

from schemas.arrays import Float64Array, Int64Array
from schemas.settings.alerts import AlertSettings
from schemas.times import MAX_WATERMARK
from stream.alerting.parameter import Parameter, Signal
from stream.alerting.statistics import baseline
from stream.alerting.statistics.baseline import BLOCK_S, BaselinePrediction, Baselines
from stream.alerting.statistics.cusum import (
    RUN_DTYPE,
    SHIFTS,
    allocate_trial_costs,
    score_runs,
    update_cusums,
)
from stream.core.array_state import ArrayState
from stream.core.stage import Stage
from stream.core.state import Table

MIN_RUN_BATCHES = 2
"""A single micro-batch may be a burst, and rarely shows the full extent of a change."""

BLOCK_SUCCESSES, BLOCK_TRIALS, SUPPRESSED_UNTIL, IN_INCIDENT, SKIP_LEARNING = range(5)
"""The rows of the array "current": each slot's counts in this block, and its alerting state."""
CURRENT_ROWS = 5


class _RateProgress(Struct, forbid_unknown_fields=True):
    block: int = 0
    """The baseline block that is being counted."""
    event_time: int = 0
    """The end of the last micro-batch."""
    batch_duration_s: int = 1
    width: int = 0
    """The number of slots in each array."""


class RateTests:
    """The baselines and CUSUMs of a set of parameters, each of which occupies one array slot."""

    def __init__(
        self, stage: Stage, name: str, settings: AlertSettings, budget_share: float, lag_s: int = 0
    ) -> None:
        """Use `budget_share` of the false-alarm budget. Successes lag trials by `lag_s` seconds."""
        self._settings, self._budget_share, self._lag_s = settings, budget_share, lag_s
        self.parameters: Table[int, Parameter] = stage.declare_table(
            f"{name}_parameters", Parameter
        )
        self._progress = stage.declare_value(f"{name}_progress", _RateProgress())
        self._arrays = ArrayState(stage.declare_table(f"{name}_arrays", bytes))
        self._arrays.declare_array("runs", len(SHIFTS), RUN_DTYPE)
        self._arrays.declare_array("current", CURRENT_ROWS, "<f8")
        self.baselines = Baselines(self._arrays)
        self.slots: dict[Parameter, int] = {}
        self._free_slots: list[int] = []
        """A heap of the unused slots below the highest slot ever used."""
        self._trial_costs = allocate_trial_costs(0)
        self._peak_indices = np.empty(0, np.int64)

    def save(self) -> None:
        self._arrays.save()

    def load(self) -> None:
        self._arrays.load(self._progress.value.width)
        self.slots = {parameter: slot for slot, parameter in self.parameters.items()}
        slots = range(max(self.parameters, default=0))
        self._free_slots = [slot for slot in slots if slot not in self.parameters]

    @property
    def width(self) -> int:
        return self._arrays.width

    @property
    def event_time(self) -> int:
        """The end of the last micro-batch."""
        return self._progress.value.event_time

    @property
    def prediction(self) -> BaselinePrediction:
        return self.baselines.predict_block(self._progress.value.block)

    def count_tested(self) -> int:
        """Return the number of parameters with enough history to be tested."""
        warm_slots = np.flatnonzero(self.prediction.is_warm).tolist()
        return sum(self.parameters[slot].kind != "page" for slot in warm_slots)

    def get_incident_members(self) -> set[Parameter]:
        """Return the parameters that belong to an open incident."""
        slots = np.flatnonzero(self._arrays["current"][IN_INCIDENT]).tolist()
        return {self.parameters[slot] for slot in slots}

    def get_level_counts(self, parameter: Parameter) -> tuple[float, float]:
        """Return the successes and the block count behind the level of `parameter`."""
        level = self.baselines.level[:, self.slots[parameter]]
        return level.item(baseline.SUCCESSES), level.item(baseline.BLOCKS)

    def compute_weights(self) -> Float64Array:
        """Return each slot's decayed count of successes, including the current block."""
        weights: Float64Array = (
            self.baselines.level[baseline.SUCCESSES] + self._arrays["current"][BLOCK_SUCCESSES]
        )
        return weights

    def add(
        self, parameter: Parameter, successes: float, trials: float, block_count: float
    ) -> None:
        """Monitor `parameter`, with `successes` in `trials` over `block_count` past blocks."""
        slot = heappop(self._free_slots) if self._free_slots else len(self.slots)
        self.slots[self.parameters.put(slot, parameter)] = slot
        if slot >= self.width:
            self._arrays.ensure_width(slot + 1)
            self._progress.edit().width = self.width
        self.baselines.initialize_level(slot, successes, trials, block_count)

    def replace_levels(
        self, parameters: Iterable[Parameter], counts: Float64Array, block_count: int
    ) -> None:
        """Restart the tests of `parameters` from `counts`: successes and trials by slot.

        Seasonal effects are kept. The members of an incident are left unchanged.
        """
        current, level = self._arrays.get_writable("current"), self.baselines.level
        slots = [slot for slot in self._get_slots(parameters) if not current[IN_INCIDENT, slot]]
        for slot in slots:
            successes, trials = np.maximum(counts[:, slot], 0).tolist()
            if level[baseline.TRIALS, slot]:
                self.baselines.shift_level(slot, successes, trials)
            else:
                self.baselines.initialize_level(slot, successes, trials, block_count)
        current[:, slots] = 0
        self._arrays.get_writable("runs")[:, slots] = 0

    def find_rarest(self, candidates: Iterable[Parameter], max_count: int) -> list[Parameter]:
        """Return the `max_count` `candidates` of lowest weight, excluding incident members."""
        if max_count <= 0:
            return []
        weights, members = self.compute_weights().tolist(), self.get_incident_members()
        evictable = sorted(
            (weights[self.slots[parameter]], parameter)
            for parameter in candidates
            if parameter not in members
        )
        return [parameter for _, parameter in evictable[:max_count]]

    def remove(self, parameters: Collection[Parameter]) -> None:
        if slots := [self.slots.pop(parameter) for parameter in parameters]:
            self._arrays.clear_columns(slots)
            self.baselines.invalidate_prediction()
            for slot in slots:
                self.parameters.remove(slot)
            self._free_slots = sorted(self._free_slots + slots)

    def advance_block(self, start_time: int, end_time: int) -> bool:
        """If the midpoint of the times is in a new block, learn the last block and return True."""
        block = (start_time + end_time) // 2 // BLOCK_S
        previous_block = self._progress.value.block
        if block <= previous_block:
            return False
        current = self._arrays.get_writable("current")
        counts, outside_incident = current[: BLOCK_TRIALS + 1], current[SKIP_LEARNING] == 0
        self.baselines.learn_block(previous_block, block, counts, outside_incident)
        current[BLOCK_SUCCESSES] = current[BLOCK_TRIALS] = 0
        current[SKIP_LEARNING] *= current[IN_INCIDENT]
        self._progress.edit().block = block
        return True

    def add_counts(self, start_time: int, end_time: int, counts: Float64Array) -> None:
        """Update the CUSUMs from a micro-batch's `counts`: successes and trials, by slot."""
        current = self._arrays.get_writable("current")
        current[: BLOCK_TRIALS + 1] += counts
        if len(self._trial_costs) != self.width:
            self._trial_costs = allocate_trial_costs(self.width)
        runs = self._arrays.get_writable("runs")
        rate, overdispersion, _, is_warm = self.prediction
        peaks, is_suppressed = np.empty(runs.size, np.int64), current[SUPPRESSED_UNTIL] > end_time
        peak_count = update_cusums(
            runs,
            rate,
            overdispersion,
            is_warm,
            self._trial_costs,
            counts,
            start_time,
            is_suppressed,
            peaks,
        )
        self._peak_indices = peaks[:peak_count]
        progress = self._progress.edit()
        progress.event_time, progress.batch_duration_s = end_time, end_time - start_time

    def find_signals(self) -> list[Signal]:
        """Return the significant, unsuppressed changes whose CUSUM has just reached a new peak."""
        return self._select_best_runs(self._peak_indices, None) if len(self._peak_indices) else []

    def find_changes(self, parameters: Iterable[Parameter], min_z_score: float) -> list[Signal]:
        """Return the changes of `parameters` that exceed the minimum effect and `min_z_score`."""
        slots = np.array(self._get_slots(parameters), np.int64)
        run_indices = np.add.outer(slots, np.arange(len(SHIFTS)) * self.width)
        return self._select_best_runs(run_indices.ravel(), min_z_score)

    def predict_rates(self, parameter: Parameter, event_times: Float64Array) -> Float64Array:
        """Return the baseline of `parameter` at each of `event_times`, as currently estimated."""
        blocks, block_indices = np.unique(
            event_times.astype(np.int64) // BLOCK_S, return_inverse=True
        )
        slot = self.slots[parameter]
        rates = self.baselines.predict_series(slot, blocks.tolist(), self._progress.value.block)
        return rates[block_indices]

    def suppress_signals(
        self, parameters: Iterable[Parameter], until_event_time: int, *, reset_cusums: bool
    ) -> None:
        """Emit no signal for `parameters` in micro-batches that end before `until_event_time`.

        If `reset_cusums` is true, also set their CUSUMs to zero.
        """
        slots = self._get_slots(parameters)
        self._arrays.get_writable("current")[SUPPRESSED_UNTIL, slots] = until_event_time
        if reset_cusums:
            self._arrays.get_writable("runs")[:, slots] = 0

    def enter_incident(self, parameters: Iterable[Parameter], *, keep_learning: bool) -> None:
        """Suppress `parameters` indefinitely, and freeze their baselines unless `keep_learning`."""
        current = self._arrays.get_writable("current")
        current[SUPPRESSED_UNTIL:, self._get_slots(parameters)] = [
            [MAX_WATERMARK],
            [True],
            [not keep_learning],
        ]

    def leave_incident(self, parameters: Collection[Parameter], *, rebaseline: bool) -> None:
        """Resume testing `parameters`. If `rebaseline`, their changed rates become their levels."""
        for signal in self.find_changes(parameters, 0) if rebaseline else ():
            self.baselines.shift_level(
                self.slots[signal.parameter], signal.successes, signal.trials
            )
        self._arrays.get_writable("current")[IN_INCIDENT, self._get_slots(parameters)] = False
        self.suppress_signals(parameters, 0, reset_cusums=True)

    def _get_slots(self, parameters: Iterable[Parameter]) -> list[int]:
        return [self.slots[parameter] for parameter in parameters if parameter in self.slots]

    def _select_best_runs(self, run_indices: Int64Array, min_z_score: float | None) -> list[Signal]:
        """Return, per parameter, the run in `run_indices` that most exceeds its threshold.

        The threshold is `min_z_score`, or the run's critical value if that is None.
        """
        runs, (scores, critical_values) = self._arrays["runs"], np.zeros((2, len(run_indices)))
        level, (rate, overdispersion, seasonal_variance, _) = self.baselines.level, self.prediction
        times = self.event_time, self._progress.value.batch_duration_s, self._lag_s
        settings = self._settings
        thresholds = float(settings.min_change), float(settings.false_alarms_per_month)
        shares = float(self._budget_share), 1 / max(len(self.slots), 1)
        is_significant = score_runs(
            runs,
            run_indices,
            level,
            rate,
            overdispersion,
            seasonal_variance,
            *times,
            *thresholds,
            *shares,
            scores,
            critical_values,
        )
        if min_z_score is None and not is_significant:
            return []
        runs, slots = runs.take(run_indices), run_indices % self.width
        margins = np.abs(scores) - (critical_values if min_z_score is None else min_z_score)
        best = {}
        for index in sorted((margins > 0).nonzero()[0].tolist(), key=margins.item):
            successes, trials, expected, batch_count, onset, *_ = (
                max(value, 0.0) for value in runs.item(index)
            )
            parameter = self.parameters[slots.item(index)]
            statistics = scores.item(index), critical_values.item(index)
            signal = Signal(parameter, *statistics, int(onset), successes, trials, expected)
            best[parameter] = signal if batch_count >= MIN_RUN_BATCHES else None
        return [signal for signal in best.values() if signal]
