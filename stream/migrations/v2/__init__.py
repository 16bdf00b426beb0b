"""The migration from format version 1 to 2.

Each module of this package covers one area of the code, and defines
`register_steps(migration: Migration) -> None`. Modules are registered in alphabetical order.
"""

from importlib import import_module
from pkgutil import iter_modules

from stream.migrations.migration import Migration
from stream.migrations.v1_schema import SCHEMA


def build_migration() -> Migration:
    """Return a migration with the steps of every module of this package."""
    migration = Migration(SCHEMA)
    for name in sorted(module.name for module in iter_modules(__path__)):
        import_module(f"{__name__}.{name}").register_steps(migration)
    return migration
