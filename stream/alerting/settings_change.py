"""Detects that a run's settings differ from those under which the baselines were learned."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct, msgpack

from schemas.settings.pipeline import PathRule, Settings
from stream.core.stage import Stage
from stream.parsing.enrichment.pages import PageRules

_COUNTING_SETTINGS = (
    *("page_keys", "id_keys", "keep_robots", "log_format", "trusted_proxies"),
    *("sessions", "timeout_s"),
)
"""The settings that change what is counted in a way that the history cannot be converted to."""


class SettingsChange(NamedTuple):
    """How what was counted under the earlier settings relates to what is counted now."""

    rename_page: Callable[[str], str]
    """Returns the current name of a page or action, or "" if it is no longer counted."""
    is_convertible: bool
    """If false, any count may have changed, and every baseline must be learned again."""


class _RecordedSettings(Struct, frozen=True, forbid_unknown_fields=True):
    exclude: tuple[str, ...]
    path_rules: tuple[PathRule, ...]
    routes: tuple[str, ...]
    learn_routes: bool
    encoded_counting_settings: bytes


class SettingsRecord:
    """Stores the settings that determine the pages and visits that a stage counts."""

    def __init__(self, stage: Stage, settings: Settings) -> None:
        self._current = _RecordedSettings(
            settings.exclude,
            settings.path_rules,
            settings.routes,
            settings.learn_routes,
            msgpack.encode([getattr(settings, name) for name in _COUNTING_SETTINGS]),
        )
        self._recorded = stage.declare_value("page_settings", self._current)

    def take_change(self) -> SettingsChange | None:
        """Record the current settings. Return their change, if they differ from the stored ones."""
        old, new = self._recorded.value, self._current
        if old == new:
            return None
        self._recorded.set(new)
        added_rules = tuple(rule for rule in new.path_rules if rule not in old.path_rules)
        is_convertible = (
            old.encoded_counting_settings == new.encoded_counting_settings
            and set(old.exclude) <= set(new.exclude)
            and old.path_rules == tuple(rule for rule in new.path_rules if rule in old.path_rules)
            and all(rule.kind != "page" for rule in added_rules)
        )
        rules = PageRules(added_rules, new.exclude)
        return SettingsChange(rules.rename_step, is_convertible)
