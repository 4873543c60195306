"""Parquet files, and the Arrow tables that hold the hub's data sets."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from promptrig.data.tabular import limits
from promptrig.data.tabular.header import Fields, positions
from promptrig.errors import UserError

BATCH_ROWS = 1000


def read_parquet(content: bytes, columns: Sequence[str], name: str) -> list[Fields]:
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        limits.check_rows(file.metadata.num_rows, name)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        limits.check_bytes(sum(group.total_byte_size for group in groups), name)
        names = file.schema_arrow.names
        wanted = {names[at] for at in positions(names, columns, name).values()}
        table = _read(file, sorted(wanted), name)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{name} is a cut or corrupt Parquet file. Copy it again.") from error
    return table_rows(table, columns, name)


def _read(file: pq.ParquetFile, columns: list[str], name: str) -> pa.Table:
    """In batches, since a file stores a repeated text once and its stated size can mislead."""
    batches, size = [], 0
    for batch in file.iter_batches(BATCH_ROWS, columns=columns):
        size += batch.nbytes
        limits.check_bytes(size, name)
        batches.append(batch)
    return pa.Table.from_batches(batches) if batches else file.read(columns)


def table_rows(table: pa.Table, columns: Sequence[str], name: str) -> list[Fields]:
    limits.check_rows(table.num_rows, name)
    wanted = positions(table.column_names, columns, name)
    limits.check_bytes(sum(table.column(at).nbytes for at in set(wanted.values())), name)
    texts = [_texts(table.column(at), column, name) for column, at in wanted.items()]
    return [dict(zip(wanted, row, strict=True)) for row in zip(*texts, strict=True)]


def _texts(values: pa.ChunkedArray, column: str, name: str) -> list[str]:
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    try:
        return [text or "" for text in values.cast(pa.large_string()).to_pylist()]
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise UserError(
            f"{name}: `{column}` holds {values.type}, which is not UTF-8 text or a number. "
            "Make it one text for each row."
        ) from error
