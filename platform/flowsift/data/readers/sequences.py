"""Reads tables whose rows hold lists of packet sizes, directions and gaps, as sessions."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.capture.endpoints import address_bytes
from flowsift.capture.segments import PAYLOAD_BYTES, SIZED_PACKETS
from flowsift.compute.arrow import factorize, pick, repeated, texts, to_arrow, to_numpy
from flowsift.compute.kernels import kernel, wide
from flowsift.config import DataConfig
from flowsift.data.flows.cells import whole_number
from flowsift.data.flows.columns import find_label
from flowsift.data.flows.dialects import squash
from flowsift.data.flows.logs import is_json
from flowsift.data.readers.delimited import read_delimited
from flowsift.data.readers.exporters import SIZE_COLUMNS, key_of, plain_columns
from flowsift.data.readers.payload_rows import payload_table
from flowsift.data.readers.tables import PARQUET_MAGIC, as_text, open_parquet, parquet_batches
from flowsift.data.rows import Rows
from flowsift.data.sessions.refine import NO_PAYLOAD
from flowsift.data.times import seconds_of
from flowsift.errors import InputError
from flowsift.io.inputs import Input

_SIZES = ("sizes", "packetsizes", "payloadsizes", "lengths", "packetlengths")
_DIRECTIONS = ("directions", "packetdirections")
_GAP_UNITS = {"gapsns": 1e9, "gapsus": 1e6, "gapsms": 1e3, "gapss": 1, "gaps": 1}
_ROWS_AT_ONCE = 65536
_LARGEST_PACKET = 1 << 30
_LIST = r"^\s*\[[-+\d\s,.eE]*\]\s*$"


def holds_sequences(source: Input) -> bool:
    """Whether a Parquet or text table has lists of sizes. It is read from, so open it again."""
    if source.head().startswith(PARQUET_MAGIC):
        schema = open_parquet(source).schema_arrow
        listed = (each for each in schema if not pa.types.is_primitive(each.type))  # or as text
        return any(_has_sizes(each.name) for each in listed)
    if is_json(source.head()):
        return False
    text = read_delimited(source)
    first = next(text.cells(next(text.blocks)), [])
    cells = zip(text.header, first, strict=False)
    return any(_has_sizes(name) and cell.startswith("[") for name, cell in cells)


def _has_sizes(column: str) -> bool:
    return key_of(column) in (*_SIZES, *SIZE_COLUMNS)


def read_sequences(source: Input, config: DataConfig) -> Iterator[Rows]:
    done = 0
    for table in _tables(source):
        yield sequence_rows(source.name, table, config, done)
        done += len(table)
    if not done:
        raise InputError(f"{source.name}: the table has no rows")


def _tables(source: Input) -> Iterator[pa.Table]:
    if source.head().startswith(PARQUET_MAGIC):
        yield from map(pa.table, parquet_batches(source.name, open_parquet(source), _ROWS_AT_ONCE))
        return
    text = read_delimited(source)
    for block in text.blocks:
        rows, width = list(text.cells(block)), len(text.header)
        if any(any(row[width:]) for row in rows):
            raise InputError(f"{source.name}: a row has too many cells. Put each list in quotes.")
        if rows:
            columns = zip(*((row + [""] * width)[:width] for row in rows), strict=True)
            yield pa.table(list(map(texts, columns)), text.header)


def sequence_rows(file: str, table: pa.Table, config: DataConfig, done: int = 0) -> Rows:
    """`done` is the count of the file's rows above these."""
    given = plain_columns(file, table)
    if given.keys().isdisjoint(_SIZES):
        raise InputError(
            f"{file}: this is a flow table, but sessions need a capture or lists of `sizes`"
        )
    rows = len(table)
    sizes, gaps, volumes = _views(file, given, done)
    empty = payload_table(np.zeros((rows, PAYLOAD_BYTES), np.uint8), np.zeros(rows, np.int32))
    columns = {"file": repeated(file, rows), "row": to_arrow(np.arange(done + 1, done + rows + 1))}
    if "capture" in given:
        columns["capture"] = as_text(given["capture"])
    columns |= dict(zip(empty.column_names, empty.columns, strict=True))
    for name in ("src_ip", "dst_ip", "src_port", "dst_port", "server_name"):
        if squash(name) in given:
            columns[name] = _checked(file, name, as_text(given[squash(name)]))
    if start := next((name for name in ("start", "firstseen", "timestamp") if name in given), None):
        columns["first_seen"] = to_arrow(seconds_of(as_text(given[start]), f"{file}: {start}"))
    columns |= {"fwd_bytes": to_arrow(volumes[:, 0]), "bwd_bytes": to_arrow(volumes[:, 1])}
    columns |= {"sizes": to_arrow(sizes), "gaps": to_arrow(gaps)}
    columns["dropped"] = pick(["", NO_PAYLOAD], (sizes[:, 0] == 0).astype(np.int32))
    named = config.label_column or ("APP" if {"ppi", "app"} <= given.keys() else None)  # DataZoo's
    if (label := find_label(file, table.column_names, named)) is not None:
        columns["label"] = as_text(table.column(label))
    return Rows(pa.table(list(columns.values()), list(columns)))


def _checked(file: str, name: str, cells: pa.Array) -> pa.Array:
    values, index = factorize(cells)
    if name.endswith("port"):
        ports = np.array([whole_number(value) or 0 for value in values], np.int32)
        return to_arrow(ports[index])
    for value in filter(None, values) if name.endswith("ip") else ():
        try:
            address_bytes(value)
        except (OSError, ValueError):
            raise InputError(f"{file}: '{value[:60]}' in {name} is not an address") from None
    return pc.utf8_lower(cells)


def _views(
    file: str, given: dict[str, pa.Array], done: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first sizes and gaps of each row, and the bytes of each direction."""

    def beside(name: str) -> np.ndarray:
        values, own_starts = _flattened(file, name, given[name])
        if (differs := own_starts != starts).any():
            raise InputError(
                f"{file}: row {done + differs.argmax()} has not one of {name} for each size"
            )
        return values

    name = next(name for name in _SIZES if name in given)
    signed, starts = _flattened(file, name, given[name])
    if abs(signed).max(initial=0) > _LARGEST_PACKET or (signed != signed.astype(np.int32)).any():
        raise InputError(f"{file}: {name} must be whole numbers of bytes")
    if name := next((name for name in _DIRECTIONS if name in given), ""):
        directions = beside(name)
        # With 1 and -1, the client's is 1. With 0 and 1, it is the first packet's.
        firsts = np.repeat(starts[:-1], np.diff(starts))
        is_sent = directions > 0 if (directions < 0).any() else directions == directions[firsts]
        signed = np.where(is_sent, abs(signed), -abs(signed))
    name = next((name for name in _GAP_UNITS if name in given), "")
    waits, unit = (beside(name), _GAP_UNITS[name]) if name else (np.zeros(len(signed)), 1)
    shape = len(starts) - 1, SIZED_PACKETS
    views = np.zeros(shape, np.int32), np.zeros(shape, np.float32), np.zeros((shape[0], 2), int)
    _first_packets(signed, waits, float(unit), starts, views)
    return views


def _flattened(file: str, name: str, lists: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """All the rows' numbers end to end, and where each row starts."""
    try:
        if not pa.types.is_nested(lists.type):
            lists = _parsed(as_text(lists))
        lengths = pc.list_value_length(lists).cast(pa.int64())
        counts = to_numpy(lengths.fill_null(0) if lengths.null_count else lengths)
        values = to_numpy(lists.flatten().cast(pa.float64(), safe=False))
        if not np.isfinite(values).all():
            raise ValueError
    except (pa.ArrowException, ValueError, TypeError):
        raise InputError(f"{file}: {name} must hold lists of numbers, as in [517, -1448]") from None
    return values, np.r_[0, np.cumsum(counts)]


def _parsed(cells: pa.Array) -> pa.Array:
    if not pc.all(pc.match_substring_regex(cells, f"{_LIST}|^$")).as_py():
        raise ValueError
    inner = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"[\[\],]", " "))
    return pc.utf8_split_whitespace(pc.if_else(pc.equal(inner, ""), None, inner))


@kernel
def _first_packets(
    signed: np.ndarray,
    waits: np.ndarray,
    unit: float,
    starts: np.ndarray,
    views: tuple[np.ndarray, ...],
) -> None:
    """Empty packets are left out, as they are of a capture's sessions."""
    sizes, gaps, volumes = views
    for row in range(len(sizes)):
        count, waited = 0, 0.0
        for at in range(starts[row], starts[row + 1]):
            size, waited = wide(signed[at]), waited + max(waits[at], 0)
            volumes[row, wide(size < 0)] += abs(size)
            if size and count < SIZED_PACKETS:
                sizes[row, count], gaps[row, count] = size, waited / unit if count else 0
                count, waited = count + 1, 0.0
