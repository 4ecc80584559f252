"""Writes rows as CSV, Parquet or JSON lines, as they come."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from flowsift.compute.arrow import factorize, pick
from flowsift.errors import InputError, file_errors_named
from flowsift.io.interrupts import STDIN
from flowsift.io.storage import Location, PathLike

FORMATS = ("csv", "parquet", "jsonl")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_rows(
    tables: Iterable[pa.Table], output: PathLike | None, columns: Iterable[str] = ()
) -> int:
    """Write to a file, which appears only when whole, or as CSV to standard output.

    `columns` heads the output if there are no tables. Returns the count of rows.
    """
    kind = _format_of(output)
    if output is None or is_stdout(output):
        with file_errors_named("standard output"):
            rows = write_stream(tables, sys.stdout.buffer, kind, columns)
            sys.stdout.flush()
        return rows
    with Location.of(output).create() as stream:
        return write_stream(tables, stream, kind, columns)


def is_stdout(output: PathLike | None) -> bool:
    """By any name, such as /dev/stdout or a link to it."""
    if output is None or str(output) == STDIN:
        return True
    with suppress(OSError):
        return os.path.samestat(os.stat(output), os.fstat(1))
    return False


def _format_of(output: PathLike | None) -> str:
    if output is None or str(output) == STDIN:
        return "csv"
    file = Location.of(output)
    kind = file.base_name.rpartition(".")[2].lower()
    if kind in FORMATS and not file.is_folder():
        return kind
    if file.is_stream:
        return "csv"
    raise InputError(f"{file}: an output is a file whose name ends in .csv, .parquet or .jsonl")


def write_stream(
    tables: Iterable[pa.Table], stream: IO[bytes], kind: str, columns: Iterable[str] = ()
) -> int:
    rows, writer = 0, None
    try:
        for table in tables:
            writer = writer or _Writer(stream, kind, table.schema)
            writer.write(table)
            rows += len(table)
        writer = writer or _Writer(stream, kind, pa.schema(dict.fromkeys(columns, pa.string())))
    finally:
        if writer:
            writer.close()
    return rows


def records(table: pa.Table) -> list[dict[str, Any]]:
    columns = [
        (column.cast(pa.string()) if pa.types.is_timestamp(column.type) else column).to_pylist()
        for column in table.columns
    ]
    names = table.column_names
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with exactly these columns; those that it lacks are empty."""
    if table.schema == schema:
        return table
    present = set(table.column_names)
    absent = {
        field.name: pa.nulls(len(table), field.type)
        for field in schema
        if field.name not in present
    }
    return pa.table(
        [absent[name] if name in absent else table[name] for name in schema.names], schema=schema
    )


class _Writer:
    def __init__(self, stream: IO[bytes], kind: str, schema: pa.Schema) -> None:
        self._stream, self._kind, self._schema = stream, kind, schema
        if kind == "parquet":
            import pyarrow.parquet

            self._parquet = pyarrow.parquet.ParquetWriter(stream, schema, compression="zstd")
        elif kind == "csv":
            stream.write(f"{','.join(schema.names)}\n".encode())

    def write(self, table: pa.Table) -> None:
        table = conform(table, self._schema)
        if self._kind == "parquet":
            self._parquet.write_table(table)
        elif self._kind == "csv":
            import pyarrow.csv

            safe = pa.table([_as_text(column) for column in table.columns], table.column_names)
            options = pyarrow.csv.WriteOptions(include_header=False, batch_size=8192)
            pyarrow.csv.write_csv(safe, buffer := pa.BufferOutputStream(), options)
            self._stream.write(buffer.getvalue())
        else:
            import orjson

            lines = (orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in records(table))
            self._stream.write(b"".join(lines))
        self._stream.flush()

    def close(self) -> None:
        if self._kind == "parquet":
            self._parquet.close()


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """A spreadsheet would run a cell that starts like a formula, but not after an apostrophe."""
    if column.type != pa.string():
        return column
    firsts, _ = factorize(pc.utf8_slice_codeunits(column, 0, 1))
    if not set(firsts).intersection(_FORMULA_STARTS):
        return column
    values, index = factorize(column)
    return pick([_quoted(value or "") for value in values], index)


def _quoted(cell: str) -> str:
    return f"'{cell}" if cell != STDIN and cell.startswith(_FORMULA_STARTS) else cell
