"""Compares the settings of a run with those that its state was created with."""

from msgspec import Struct


def list_differing_settings[S: Struct](left: S, right: S) -> list[str]:
    """Return the settings that differ, as users spell them: `slide`, not `slide_s`."""
    return [
        name.removesuffix("_s")
        for name in left.__struct_fields__
        if getattr(left, name) != getattr(right, name)
    ]
