"""Reads flow tables of any size and dialect (delimited text, Parquet, Arrow) into one schema."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from flowsift.compute.arrow import pick, repeated, texts, to_arrow, to_numpy
from flowsift.config import DataConfig
from flowsift.data.flows.cells import (
    FAULTS,
    LOOKS_NUMERIC,
    MISSING,
    NO_NUMBERS,
    TOTAL,
    as_floats,
    parse_numbers,
)
from flowsift.data.flows.columns import Layout, lay_out
from flowsift.data.flows.dialects import Dialect, dialect_named
from flowsift.data.flows.logs import is_json, with_identifiers
from flowsift.data.readers.delimited import Delimited, read_delimited
from flowsift.data.readers.json_logs import read_json_log
from flowsift.data.rows import Rows
from flowsift.errors import InputError, LimitError
from flowsift.io.inputs import DECOMPRESSION_ERRORS, Input

PARQUET_MAGIC = b"PAR1"
_TOTALS = ("total", "totals", "grand total", "subtotal", "sum")
_AVERAGES = ("average", "mean")  # which may be a class
_GROUPED = r"^[+-]?[1-9]\d{0,2}(,\d{3})+$"
_SAMPLE_ROWS = 200
_PARQUET_ROWS = 65536
_STREAMED_PARQUET_BYTES = 64 << 20


def read_table(
    source: Input, config: DataConfig, expected: Dialect | None = None
) -> Iterator[Rows]:
    """Every row of a file in order: `file`, `row`, features as float32, other columns as text.

    A column of lists or objects keeps only its name, with Arrow's null type.
    """
    head = source.head()
    read = _json_blocks if is_json(head) else _text_blocks
    read = _parquet_blocks if head.startswith(PARQUET_MAGIC) else read
    return _in_schema(source.name, *read(source, config), config, expected)


def read_arrow(
    name: str, table: pa.Table, config: DataConfig, expected: Dialect | None = None
) -> Iterator[Rows]:
    layout = _typed_layout(name, table.schema, config)
    return _in_schema(name, layout, iter([_typed_block(name, table, layout)]), config, expected)


_Block = tuple[dict[str, Any], np.ndarray]  # columns by our names, and each row's fault


def _in_schema(
    file: str,
    layout: Layout,
    blocks: Iterator[_Block],
    config: DataConfig,
    expected: Dialect | None,
) -> Iterator[Rows]:
    dialect, done = dialect_named(config.dialect) if config.dialect else None, 0
    for columns, faults in blocks:
        if not len(faults):
            continue
        _mark_totals(columns, faults)
        columns.pop("", None)
        if dialect is None:
            dialect = layout.dialect(
                defaultdict(lambda: np.zeros(0), columns).__getitem__, expected
            )
        table = {"file": repeated(file, len(faults))}
        table["row"] = to_arrow(np.arange(done + 1, done + len(faults) + 1))
        for name, each in columns.items():
            table[dialect.meaning(name)] = to_arrow(each) if isinstance(each, np.ndarray) else each
        table["dropped"] = pick(FAULTS, faults)
        done += len(faults)
        yield Rows(pa.table(table) if layout.is_cic else with_identifiers(pa.table(table)), dialect)
    if not done:
        raise InputError(f"{file}: the table has no rows")


def _mark_totals(columns: dict[str, Any], faults: np.ndarray) -> None:
    """The word stands near the row's start, in its label, or last, where pandas keeps an index."""
    arrow = {name: each for name, each in columns.items() if not isinstance(each, np.ndarray)}
    names = [name for name, column in arrow.items() if column.type == pa.string()]
    for name in {*names[:2], *names[-1:], "label"}.intersection(names):
        is_total = to_numpy(pc.is_in(columns[name], value_set=_total_words(name == "label")))
        # A word that many rows hold is one of the column's values.
        if is_total.sum() <= max(len(faults) // 10, 1):
            faults[is_total] = FAULTS.index(TOTAL)


@cache
def _total_words(is_label: bool) -> pa.Array:
    words = _TOTALS if is_label else _TOTALS + _AVERAGES
    cases = (str.lower, str.upper, str.title, str.capitalize)
    return texts([case(word) + end for word in words for case in cases for end in ("", ":")])


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    column = column.cast(pa.string())
    return pc.utf8_trim_whitespace(column.fill_null("") if column.null_count else column)


def _parquet_blocks(source: Input, config: DataConfig) -> tuple[Layout, Iterator[_Block]]:
    file = open_parquet(source)
    layout = _typed_layout(source.name, file.schema_arrow, config)
    batches = parquet_batches(source.name, file, _PARQUET_ROWS)
    return layout, (_typed_block(source.name, batch, layout) for batch in batches)


def _json_blocks(source: Input, config: DataConfig) -> tuple[Layout, Iterator[_Block]]:
    tables = read_json_log(source, config.label_column)
    first = next(tables)
    layout = _typed_layout(source.name, first.schema, config)
    every = itertools.chain([first], tables)
    return layout, (_typed_block(source.name, table, layout) for table in every)


def open_parquet(source: Input) -> Any:
    import pyarrow.parquet as pq

    try:
        return pq.ParquetFile(_seekable(source))
    except (pa.ArrowException, OSError, EOFError, *DECOMPRESSION_ERRORS) as error:
        raise InputError(f"{source.name}: damaged Parquet: {error}") from error


def parquet_batches(name: str, file: Any, rows: int) -> Iterator[pa.RecordBatch]:
    try:
        yield from file.iter_batches(rows)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name}: damaged Parquet: {error}") from error


def _seekable(source: Input) -> Any:
    """Parquet is read from its end, which a compressed file or a pipe reaches only in memory."""
    if not source.is_compressed and not source.piped:
        return source.stream
    content = source.stream.read(_STREAMED_PARQUET_BYTES + 1)
    if len(content) > _STREAMED_PARQUET_BYTES:
        raise LimitError(
            f"{source.name}: Parquet that is compressed as a whole, or piped, is limited to"
            f" {_STREAMED_PARQUET_BYTES >> 20} MiB. Give it as a plain file."
        )
    return pa.BufferReader(content)


def _holds_numbers(kind: pa.DataType) -> bool:
    checks = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_boolean,
        pa.types.is_decimal,
        pa.types.is_null,
    )
    return any(check(kind) for check in checks)


def _typed_layout(file: str, schema: pa.Schema, config: DataConfig) -> Layout:
    return lay_out(
        file, schema.names, [_holds_numbers(kind) for kind in schema.types], config.label_column
    )


def _typed_block(file: str, batch: pa.RecordBatch | pa.Table, layout: Layout) -> _Block:
    columns: dict[str, Any] = {}
    faults = np.zeros(batch.num_rows, np.int32)
    for name, heading, column in zip(layout.names, layout.header, batch.columns, strict=True):
        if pa.types.is_nested(column.type):
            if name in layout.numeric or name == "label":
                raise InputError(f"{file}: column '{heading}' holds lists or objects")
            columns[name] = pa.nulls(batch.num_rows)
        elif name not in layout.numeric:
            columns[name] = as_text(column)
        elif _holds_numbers(column.type):
            columns[name] = as_floats(column)
        else:
            columns[name] = parse_numbers(
                file, heading, as_text(column), faults, decimal_comma=False
            )
    return columns, faults


def _text_blocks(source: Input, config: DataConfig) -> tuple[Layout, Iterator[_Block]]:
    text = read_delimited(source)
    first = next(text.blocks)
    sample = list(itertools.islice(text.cells(first), _SAMPLE_ROWS))
    is_numeric = []
    for place in range(len(text.header)):
        present = (row[place] for row in sample if place < len(row))
        cells = [cell for cell in present if cell.casefold() not in MISSING]
        is_numeric.append(
            2 * sum(bool(LOOKS_NUMERIC.fullmatch(cell)) for cell in cells) >= len(cells)
        )
    layout = lay_out(source.name, text.header, text.is_numeric or is_numeric, config.label_column)
    blocks = itertools.chain([first], text.blocks)
    return layout, (
        _clean_block(text, block, layout) or _untidy_block(text, block, layout) for block in blocks
    )


def _text_names(layout: Layout) -> list[str]:
    """Columns to skip start with a space. An unnamed first one is read, as it may say "Total"."""
    return [name if name or not place else f" {place}" for place, name in enumerate(layout.names)]


def _clean_block(text: Delimited, block: str, layout: Layout) -> _Block | None:
    """Arrow's reading of a block, unless anything in it needs a closer look."""
    names = _text_names(layout)
    types = {
        name: pa.float64() if name in layout.numeric else pa.string()
        for name in names
        if not name.startswith(" ")
    }
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=text.delimiter, newlines_in_values='"' in block),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=["", "-"]
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = {
        name: (as_floats if name in layout.numeric else as_text)(table[name]) for name in types
    }
    blank = np.ones(len(table), bool)
    for name in layout.numeric:
        blank &= np.isnan(columns[name])
    return None if blank.any() else (columns, np.zeros(len(table), np.int32))


def _untidy_block(text: Delimited, block: str, layout: Layout) -> _Block:
    width, rows = len(layout.names), list(text.cells(block))
    named = max(place for place, column in enumerate(layout.header) if column) + 1
    faults = np.array(
        [1 if len(row) < named else 2 if any(row[width:]) else 0 for row in rows], np.int32
    )
    # The cells of a faulty row may be cut or shifted, so none is taken for a number.
    cells = zip(*(row[:width] + [""] * (width - len(row)) for row in rows), strict=True)
    columns: dict[str, Any] = {
        name: texts(column)
        for name, column in zip(_text_names(layout), cells, strict=False)
        if not name.startswith(" ")
    }
    if not rows:
        return columns, faults
    blanks, sound = repeated("", len(rows)), to_arrow(faults == 0)
    numbers = {name: pc.if_else(sound, columns[name], blanks) for name in layout.numeric}
    decimal_comma = _has_decimal_commas(text.name, list(numbers.values()))
    for name, column in numbers.items():
        heading = layout.header[layout.names.index(name)]
        columns[name] = parse_numbers(text.name, heading, column, faults, decimal_comma)
    if numbers:  # such a line is a note, or gives the columns' units
        is_note = (faults == 0) & np.isnan([columns[name] for name in numbers]).all(axis=0)
        is_note &= to_numpy(pc.equal(columns.get("label", blanks), blanks))
        faults[is_note] = FAULTS.index(NO_NUMBERS)
    return columns, faults


def _has_decimal_commas(file: str, columns: list[pa.Array]) -> bool:
    cells = pa.chunked_array(columns, pa.string())
    commas = cells.filter(pc.match_substring_regex(cells, r"\d,\d"))
    if not len(commas):
        return False
    pointed = pc.any(pc.match_substring_regex(cells, r"\d\.\d")).as_py()
    if pointed or pc.all(pc.match_substring_regex(commas, _GROUPED)).as_py():
        raise InputError(
            f"{file}: in '{commas[0]}', the comma may separate decimals or thousands. "
            "Save the numbers without thousands separators."
        )
    return True
