"""Parquet files and the hub's Arrow tables, as rows of texts.

pyarrow is slow to import and most files do not need it, so it is imported on use.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from promptrig.data.fields import (
    INDEX,
    Joined,
    Number,
    Struct,
    as_cell,
    as_text,
    locate,
    parts,
)
from promptrig.data.json_tables import read_objects
from promptrig.data.tables import (
    Fields,
    Table,
    check_rows,
    missing_columns,
)
from promptrig.data.text import (
    check_bytes,
)
from promptrig.errors import UserError

PARQUET_BATCH_ROWS = 1000


def read_parquet(content: bytes, columns: Sequence[str], name: str, whole: bool) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        check_rows(file.metadata.num_rows, name)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_bytes(sum(group.total_byte_size for group in groups), name)
        names = file.schema_arrow.names
        wanted = {names[at] for at, _ in _holders(names, columns, name).values()}
        table = _read_batches(file, None if whole else sorted(wanted), name)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{name} is a truncated or corrupt Parquet file. Copy it again.") from error
    fields = arrow_rows(table, columns, name)
    if b'"ClassLabel"' in (file.schema_arrow.metadata or {}).get(b"huggingface", b""):
        from datasets import Features

        _name_classes(fields, Features.from_arrow_schema(file.schema_arrow), columns, name)
    if not whole:
        return Table(fields)
    cells = [_arrow_cells(table.column(at), column, name) for at, column in enumerate(names)]
    return Table(fields, names, list(map(list, zip(*cells, strict=True))), arrow=table)


def json_values(table: Any, name: str) -> list[list[Any]]:
    """The cells of a `pyarrow.Table` by row, as JSON would give them."""
    return list(map(list, zip(*(_arrow_values(each, name) for each in table.columns), strict=True)))


def _read_batches(file: Any, columns: list[str] | None, name: str) -> Any:
    """Check the size while reading, since dictionary encoding makes the stated size too small."""
    import pyarrow as pa

    batches, size = [], 0
    for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=columns):
        size += batch.nbytes
        check_bytes(size, name)
        batches.append(batch)
    return pa.Table.from_batches(batches) if batches else file.read(columns)


def arrow_rows(table: Any, columns: Sequence[str], name: str) -> list[Fields]:
    """The rows of a `pyarrow.Table`, with numbers as text."""
    import pyarrow as pa

    check_rows(table.num_rows, name)
    holders = _holders(table.column_names, columns, name)
    check_bytes(sum(table.column(at).nbytes for at in {at for at, _ in holders.values()}), name)
    texts = {
        column: _arrow_texts(table.column(at), column, name)
        for column, (at, path) in holders.items()
        if not path and not pa.types.is_nested(table.column(at).type)
    }
    if nested := [column for column in columns if column not in texts]:
        part = table.select(sorted({holders[column][0] for column in nested}))
        items = ((f"{name}, row {at}", row) for at, row in enumerate(_arrow_values(part, name), 1))
        rows = read_objects(items, nested, name, whole=False).fields
        texts |= {column: [row[column] for row in rows] for column in nested}
    by_row = zip(*(texts[column] for column in holders), strict=True)
    return [dict(zip(holders, row, strict=True)) for row in by_row]


def hub_rows(dataset: Any, columns: Sequence[str], name: str) -> list[Fields]:
    """The rows of a `datasets.Dataset`."""
    rows = arrow_rows(dataset.with_format("arrow")[:], columns, name)
    _name_classes(rows, dataset.features, columns, name)
    return rows


def _name_classes(rows: list[Fields], features: Any, columns: Sequence[str], name: str) -> None:
    """A model writes words, so class numbers become names."""
    from datasets import ClassLabel

    for column in set(columns):
        if isinstance(feature := _feature(features, column, name), ClassLabel):
            # The number -1 means no label.
            words = {str(number): word for number, word in enumerate(feature.names)}
            for row in rows:
                named = [words.get(number, "") for number in parts(row[column])]
                row[column] = as_text(
                    named if isinstance(row[column], Joined) else named[0], column, name
                )


def _feature(feature: Any, path: str, name: str) -> Any:
    """The type of the values at `path`, or of their items if they are lists."""
    if isinstance(feature, dict):
        found = locate(tuple(feature), path, name)
        return _feature(list(feature.values())[found[0]], found[1], name) if found else None
    if hasattr(feature, "feature"):
        first, _, rest = path.partition(".")
        return _feature(feature.feature, rest if INDEX.fullmatch(first) else path, name)
    return feature


def _holders(names: Sequence[str], columns: Sequence[str], name: str) -> dict[str, tuple[int, str]]:
    """Where each column is among `names`, and its path inside that one."""
    found = {column: locate(tuple(names), column, name) for column in columns}
    if absent := [column for column, holder in found.items() if holder is None]:
        raise missing_columns([(name, names)], absent)
    return {column: holder for column, holder in found.items() if holder}


def _arrow_values(values: Any, name: str) -> Iterator[Any]:
    """A table's rows or a column's values, as JSON would give them."""
    for start in range(0, len(values), PARQUET_BATCH_ROWS):
        try:
            batch = values.slice(start, PARQUET_BATCH_ROWS).to_pylist(maps_as_pydicts="strict")
        except (KeyError, ValueError, OverflowError) as error:
            raise UserError(f"{name} holds a value that cannot be read: {error}.") from error
        yield from map(_as_json, batch)


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return Struct((str(key), _as_json(each)) for key, each in value.items())
    if isinstance(value, list):
        return list(map(_as_json, value))
    if value is None or isinstance(value, str | bytes | bool):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else Number(repr(value).removesuffix(".0"))
    return Number(value) if isinstance(value, int) else str(value)


def _arrow_cells(values: Any, column: str, name: str) -> list[str]:
    """A column that is only passed on may hold anything."""
    try:
        return _arrow_texts(values, column, name)
    except UserError:
        return [as_cell(value, column, name) for value in _arrow_values(values, name)]


def _arrow_texts(values: Any, column: str, name: str) -> list[str]:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    try:
        return [text or "" for text in values.cast(pa.large_string()).to_pylist()]
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise UserError(
            f"{name}: `{column}` holds {values.type}, which is not UTF-8 text or a number. "
            "Make it one text for each row."
        ) from error
