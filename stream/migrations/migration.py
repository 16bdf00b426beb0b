"""The steps that convert one format version to the next, and the code that applies them.

Every step names stages, tables and records as the old version did. Whatever the order in which
steps are registered, they are applied in this order:

1. Record transforms, inner records first.
2. `transform_values`.
3. `rewrite_tables` and `merge_rows`.
4. Renames of tables and stages.

Entries are converted one at a time. Only the tables given to step 3 are held in memory.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from msgspec import msgpack

from stream.migrations.schema import RecordLocations, StoredSchema, Transform, transform_at_path

type StateEntry = tuple[str, str, bytes, bytes]
"""A stage id, a table name, an encoded key and an encoded value."""
type DecodedTables = dict[str, dict[Any, Any]]
"""The decoded keys and values of each table, by table name."""
type TablesTransform = Callable[[DecodedTables], None]
"""Edits decoded tables in place. It may add and remove tables."""

VALUE_STATE_KEY = 0


class Migration:
    """Converts data that is stored as `schema` describes to the next format version.

    A step for a stage id also applies to the aliases of that id, except for `rename_stage` and
    `drop_stage`. Registering a step for a name that `schema` lacks raises `KeyError`.
    """

    def __init__(self, schema: StoredSchema) -> None:
        self.schema = schema
        self._record_transforms: dict[str, list[Transform]] = {name: [] for name in schema.records}
        self._value_transforms: dict[tuple[str, str], list[Transform]] = defaultdict(list)
        self._tables_transforms: dict[str, list[TablesTransform]] = defaultdict(list)
        self._rewritten_tables: set[tuple[str, str]] = set()
        self._new_table_names: dict[tuple[str, str], tuple[str | None, str]] = {}
        self._new_stage_ids = {name: name for name in (*schema.tables, *schema.stage_aliases)}
        self.dropped_stage_ids: set[str] = set()
        self._get_record_transform = cache(self._build_record_transform)
        self._get_value_transform = cache(self._build_value_transform)

    # Registering steps.

    def transform_record(self, record_type: str, transform: Transform) -> None:
        """Apply `transform` to every instance of `record_type`, wherever it is stored or sent.

        An instance is a dict, or a list if its struct is `array_like`. Index 0 of a message is its
        tag.
        """
        self._record_transforms[record_type].append(transform)

    def rename_fields(self, record_type: str, new_names: Mapping[str, str | None]) -> None:
        """Rename fields of the map-encoded `record_type`. A new name of None deletes the field."""
        self.transform_record(record_type, partial(_rename_keys, new_names))

    def transform_values(self, stage_id: str, table: str, transform: Transform) -> None:
        """Apply `transform` to each value of `table`."""
        self._value_transforms[self._check_table(stage_id, table)].append(transform)

    def rewrite_tables(
        self, stage_id: str, tables: Sequence[str], transform: TablesTransform
    ) -> None:
        """Load the small `tables` of a stage into memory, and let `transform` edit them.

        `transform` is called for each stored instance of the stage, even if `tables` are empty.
        """
        self._rewritten_tables.update(self._check_table(stage_id, table) for table in tables)
        self._tables_transforms[stage_id].append(transform)

    def merge_rows(
        self, stage_id: str, table: str, new_table: str, field_names: Mapping[str, str | None]
    ) -> None:
        """Turn the string-keyed rows of `table` into fields of the `ValueState` `new_table`.

        `field_names` maps a key to its field, or to None to delete it. Other keys keep their names.
        Several tables may be merged into one.
        """

        def merge_into_struct(tables: DecodedTables) -> None:
            if fields := _rename_keys(field_names, tables.pop(table)):
                tables.setdefault(new_table, {}).setdefault(VALUE_STATE_KEY, {}).update(fields)

        self.rewrite_tables(stage_id, [table], merge_into_struct)

    def rename_keys(self, stage_id: str, table: str, new_keys: Mapping[Any, Any]) -> None:
        """Rename keys of the small `table`. A new key of None deletes the row."""
        self.rewrite_tables(
            stage_id,
            [table],
            lambda tables: tables.update({table: _rename_keys(new_keys, tables[table])}),
        )

    def drop_table(self, stage_id: str, table: str) -> None:
        """Delete the small `table`."""
        self.rewrite_tables(stage_id, [table], lambda tables: tables[table].clear())

    def rename_table(
        self, stage_id: str, table: str, new_table: str, *, new_stage_id: str | None = None
    ) -> None:
        """Rename `table`. With `new_stage_id`, also move it to that stage of the same site."""
        self._new_table_names[self._check_table(stage_id, table)] = new_stage_id, new_table

    def rename_stage(self, stage_id: str, new_stage_id: str) -> None:
        """Store the tables of `stage_id` under `new_stage_id`."""
        if stage_id not in self._new_stage_ids:
            raise KeyError(f"the old format has no stage {stage_id!r}")
        self._new_stage_ids[stage_id] = new_stage_id

    def drop_stage(self, stage_id: str) -> None:
        """Delete every table of `stage_id`."""
        self.dropped_stage_ids.add(self._new_stage_ids[stage_id])

    def rename_message(self, tag: str, new_tag: str) -> None:
        """Change the tag of a Kafka message, in topics and in the tables that hold messages."""
        self.transform_record(self.schema.messages[tag], lambda message: [new_tag, *message[1:]])

    def _check_table(self, stage_id: str, table: str) -> tuple[str, str]:
        if table not in self.schema.tables.get(stage_id, ()):
            raise KeyError(f"the old format has no table {stage_id}.{table}")
        return stage_id, table

    # Applying them.

    def migrate_entries(self, entries: Iterable[StateEntry]) -> Iterator[StateEntry]:
        """Yield the new form of `entries`, which may come in any order.

        Entries of unknown stages and tables pass through, for restore to reject.
        """
        buffered: dict[str, DecodedTables] = {}
        for stage_id, table, key, value in entries:
            if stage_id in self.dropped_stage_ids:
                continue
            if stage_id not in buffered:
                buffered[stage_id] = {name: {} for name in self.list_rewritten_tables(stage_id)}
            transform = self._get_value_transform(stage_id, table)
            if table in buffered[stage_id]:
                decoded = msgpack.decode(value)
                buffered[stage_id][table][msgpack.decode(key)] = (
                    transform(decoded) if transform else decoded
                )
            else:
                yield *self.get_new_name(stage_id, table), key, _transform_encoded(transform, value)
        for stage_id, tables in buffered.items():
            yield from self._rewrite_stage(stage_id, tables)

    def migrate_document(self, document_type: str, data: bytes) -> bytes:
        """Return the new form of `data`, whose `document_type` is a key of `schema.documents`."""
        return _transform_encoded(
            self._get_record_transform(self.schema.documents[document_type]), data
        )

    def migrate_message(self, data: bytes) -> bytes:
        """Return the new form of the encoded Kafka message `data`."""
        message = msgpack.decode(data)
        transform = self._get_record_transform(self.schema.messages[message[0]])
        return msgpack.encode(transform(message)) if transform else data

    def get_new_name(self, stage_id: str, table: str) -> tuple[str, str]:
        """Return the stage id and the table name that `table` has in the new version."""
        new_stage_id, new_table = self._new_table_names.get(
            (self._resolve_alias(stage_id), table), (None, table)
        )
        return new_stage_id or self._new_stage_ids.get(stage_id, stage_id), new_table

    def list_rewritten_tables(self, stage_id: str) -> list[str]:
        """Return the tables of `stage_id` whose rows a step may add, merge or delete."""
        stage_id = self._resolve_alias(stage_id)
        return sorted(table for owner, table in self._rewritten_tables if owner == stage_id)

    def _rewrite_stage(self, stage_id: str, tables: DecodedTables) -> Iterator[StateEntry]:
        for transform in self._tables_transforms.get(self._resolve_alias(stage_id), ()):
            transform(tables)
        for table, rows in tables.items():
            for key, value in rows.items():
                yield (
                    *self.get_new_name(stage_id, table),
                    msgpack.encode(key),
                    msgpack.encode(value),
                )

    def _resolve_alias(self, stage_id: str) -> str:
        return self.schema.stage_aliases.get(stage_id, stage_id)

    def _build_value_transform(self, stage_id: str, table: str) -> Transform | None:
        stage_id = self._resolve_alias(stage_id)
        locations = self.schema.tables.get(stage_id, {}).get(table, {})
        return self._compose_transforms(
            locations, self._value_transforms.get((stage_id, table), [])
        )

    def _build_record_transform(self, record_type: str) -> Transform | None:
        return self._compose_transforms(
            self.schema.records[record_type], self._record_transforms[record_type]
        )

    def _compose_transforms(
        self, locations: RecordLocations, outer_transforms: list[Transform]
    ) -> Transform | None:
        """Return a transform of the records at `locations`, followed by `outer_transforms`.

        Return None if there is nothing to change, so that the value need not be decoded.
        """
        transforms: list[Transform] = [
            partial(transform_at_path, path=path, transform=transform)
            for path, record_type in locations.items()
            if (transform := self._get_record_transform(record_type))
        ]
        transforms += outer_transforms
        return partial(_apply_transforms, transforms) if transforms else None


def _apply_transforms(transforms: list[Transform], value: Any) -> Any:
    for transform in transforms:
        value = transform(value)
    return value


def _transform_encoded(transform: Transform | None, data: bytes) -> bytes:
    return msgpack.encode(transform(msgpack.decode(data))) if transform else data


def _rename_keys(new_keys: Mapping[Any, Any], mapping: dict[Any, Any]) -> dict[Any, Any]:
    renamed = ((new_keys.get(key, key), value) for key, value in mapping.items())
    return {key: value for key, value in renamed if key is not None}
