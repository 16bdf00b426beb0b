"""Version 2 of the robot evidence in open visits. Its steps see the positions of version 1."""

from typing import Any

from stream.migrations.migration import Migration

_ASSET, _PAGE = 1, 0
_HAS_HIT, _HAS_PAGE, _SENT_REFERRER = 1 << 0, 1 << 1, 1 << 13
_LOADED_ASSETS, _FOLLOWED_LINK, _PROBED = 3 << 8, 1 << 10, 1 << 17
_PROBE_FLAG, _PROXIED_FLAG, _PROXY_ADDRESS = 16, 64, 1 << 2


def register_steps(migration: Migration) -> None:
    migration.transform_record("SavedVisit", _convert_visit)


def _convert_visit(saved_visit: list[Any]) -> list[Any]:
    """Replace the columns of the robot rules by a visit id and the evidence that they imply.

    The address and user agent are not stored, so the key stands in for their hashes.
    """
    visit, events = saved_visit
    key, deadline, line_counts, robots_txt_count = visit[:4]
    flags, _, _, robot_reason = visit[-4:]
    asset_count = min(line_counts[_ASSET] - robots_txt_count, 3)
    evidence = (
        _HAS_HIT
        | _SENT_REFERRER
        | _HAS_PAGE * (line_counts[_PAGE] > 0)
        | _FOLLOWED_LINK * (line_counts[_PAGE] > 1)
        | _LOADED_ASSETS * (asset_count > 0)
        | _PROXY_ADDRESS * bool(flags & _PROXIED_FLAG)
        | _PROBED * bool(robot_reason or flags & _PROBE_FLAG)
    )
    visit[3] = key ^ deadline or 1
    visit[-2:] = evidence, 0, *[key % 2**32] * 3, 0, 0, 0, 0, asset_count, 0
    for event in events:
        del event[-5:-3]  # `is_login` and `is_probed_login`
    return saved_visit
