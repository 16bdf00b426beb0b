"""An in-memory replacement for a driver's state store."""


class InMemoryStateStore:
    """Stores a stage's keyed changes, as a driver does."""

    def __init__(self):
        self.entries = {}

    def checkpoint(self, stage):
        self.apply_changes(stage.take_changes())

    def apply_changes(self, changes):
        for table, key, value in changes:
            if value is None:
                self.entries.pop((table, key), None)
            else:
                self.entries[table, key] = value

    def restart_stage(self, stage, new_stage):
        """Checkpoint `stage`, restore `new_stage` from the store, and return it."""
        self.checkpoint(stage)
        new_stage.restore(
            [(*table_and_key, value) for table_and_key, value in reversed(self.entries.items())]
        )
        return new_stage

    def count_bytes(self):
        return sum(len(key) + len(value) for (_, key), value in self.entries.items())
