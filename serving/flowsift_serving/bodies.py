"""Turns a request's body into rows, within the limits."""

from collections.abc import Iterator

import pyarrow as pa

from flowsift.capture.containers import is_capture
from flowsift.capture.packets import Onlooker, PacketCounts
from flowsift.client import ARROW
from flowsift.data.flows.logs import is_log
from flowsift.data.readers.captures import read_capture
from flowsift.data.readers.files import read_frame
from flowsift.data.readers.sequences import read_sequences
from flowsift.data.readers.tables import PARQUET_MAGIC, read_table
from flowsift.data.rows import Rows
from flowsift.errors import InputError, LimitError
from flowsift.inference.incidents import in_context
from flowsift.io.inputs import DECOMPRESSION_ERRORS, Input
from flowsift.models.base import Model
from flowsift_serving.settings import Limits

JSON = "application/json"
CSV = "text/csv"
CAPTURE = "application/vnd.tcpdump.pcap"
PARQUET = "application/vnd.apache.parquet"
_BY_CONTENT = (
    "",
    "application/octet-stream",
    "application/gzip",
    "application/zstd",
    "application/x-www-form-urlencoded",
)
_ALIASES = {
    "application/x-pcapng": CAPTURE,
    "text/tab-separated-values": CSV,
    "text/plain": CSV,
    "application/x-parquet": PARQUET,
}
_ARROW_MAGIC = b"\xff\xff\xff\xff"
MEBIBYTE = 1 << 20


class UnsupportedTypeError(InputError):
    pass


def accepted_types(model: Model | None) -> list[str]:
    if model is None:
        return [CAPTURE, CSV]
    return [CAPTURE, CSV, *[JSON] * (model.schema.kind == "flows"), PARQUET, ARROW]


def declared_type(header: str, model: Model | None) -> str | None:
    """The body's type, or None if its content must tell."""
    kind = header.partition(";")[0].strip().lower()
    if kind in _BY_CONTENT:
        return None
    kind = _ALIASES.get(kind, kind)
    if kind not in accepted_types(model):
        taker, types = "model" if model else "route", ", ".join(accepted_types(model))
        raise UnsupportedTypeError(f"this {taker} takes {types}, not {kind}")
    return kind


def decompressed(name: str, body: bytes, limits: Limits) -> bytes:
    source = Input.of_bytes(name, body)
    if not source.is_compressed:
        return body
    pieces, size = [], 0
    try:
        while piece := source.stream.read(4 * MEBIBYTE):
            pieces.append(piece)
            size += len(piece)
            _check_size(name, size, limits)
    except (EOFError, OSError, *DECOMPRESSION_ERRORS) as error:
        raise InputError(f"{name}: cannot be decompressed: {error}") from error
    return b"".join(pieces)


def type_of(body: bytes, model: Model) -> str:
    if is_capture(body[:16]):
        return CAPTURE
    if body.startswith(_ARROW_MAGIC):
        return ARROW
    if is_log(body) and b'"rows"' not in body[:64]:
        return CSV  # which stands for any text that `read_table` knows
    return JSON if JSON in accepted_types(model) and body[:64].lstrip().startswith(b"{") else CSV


def read_rows(
    name: str, body: bytes, kind: str, model: Model, limits: Limits, tally: PacketCounts
) -> list[Rows]:

    def read(onlooker: Onlooker | None) -> Iterator[Rows]:
        count = 0
        for rows in _read(name, body, kind, model, limits, tally, onlooker):
            count += len(rows.table)
            check_rows(name, count, limits.rows)
            yield rows

    return list(in_context(model, read))


def check_rows(name: str, count: int, limit: int) -> None:
    if count > limit:
        raise LimitError(f"{name}: more than the limit of {limit} rows")


def _check_size(name: str, size: int, limits: Limits) -> None:
    if size > limits.body_mb * MEBIBYTE:
        raise LimitError(
            f"{name}: larger than the limit of {limits.body_mb:g} MiB when decompressed"
        )


def _read(
    name: str,
    body: bytes,
    kind: str,
    model: Model,
    limits: Limits,
    tally: PacketCounts,
    onlooker: Onlooker | None,
) -> Iterator[Rows]:
    source = Input.plain(name, body)  # a second layer of compression would escape the limit
    if kind == CAPTURE:
        return read_capture(source, model.config, model.schema.dialect, tally, onlooker=onlooker)
    try:
        if kind == ARROW:
            table = _arrow_table(name, body, limits)
            return read_frame(name, table, model.config, model.schema.dialect)
        if body.startswith(PARQUET_MAGIC):
            import pyarrow.parquet

            described = pyarrow.parquet.read_metadata(pa.py_buffer(body))
            check_rows(name, described.num_rows, limits.rows)
            groups = [described.row_group(n) for n in range(described.num_row_groups)]
            # A row's lists may hold any number of values.
            values = sum(g.column(n).num_values for g in groups for n in range(g.num_columns))
            _check_size(name, max(sum(g.total_byte_size for g in groups), 4 * values), limits)
            _check_expansion(name, body, described, limits)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{name}: not valid {'Arrow' if kind == ARROW else 'Parquet'}: {error}"
        ) from error
    if model.schema.kind == "sessions":
        return read_sequences(source, model.config.data)
    return read_table(source, model.config.data, model.schema.dialect)


def _check_expansion(name: str, body: bytes, described: pa.Table, limits: Limits) -> None:
    """Parquet stores a repeated text once, so its size says little about the memory needed."""
    import pyarrow.compute as pc
    import pyarrow.parquet

    columns = [
        field.name for field in described.schema.to_arrow_schema() if field.type in _TEXT_TYPES
    ]
    table = pyarrow.parquet.ParquetFile(pa.py_buffer(body), read_dictionary=columns).read(columns)
    chunks = (chunk for column in table.columns for chunk in column.chunks)
    _check_size(
        name,
        sum(
            pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
            for chunk in chunks
        ),
        limits,
    )


_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _arrow_table(name: str, body: bytes, limits: Limits) -> pa.Table:
    """Only Arrow whose size in memory is its size on the wire: no compression or dictionaries."""
    for message in pa.ipc.MessageReader.open_stream(pa.py_buffer(body)):
        if message.type == "dictionary" or (
            message.type == "record batch" and _is_compressed(message.metadata.to_pybytes())
        ):
            raise InputError(
                f"{name}: send Arrow without dictionaries or compressed buffers; gzip the body"
                " instead"
            )
    table = pa.ipc.open_stream(pa.py_buffer(body)).read_all()
    check_rows(name, len(table), limits.rows)
    _check_size(name, 4 * len(table) * table.num_columns, limits)
    table.validate(full=True)
    return table


def _is_compressed(metadata: bytes) -> bool:
    """Whether a record batch's header, a flatbuffer, has its fourth field: `compression`."""

    def number(at: int, width: int, signed: bool = False) -> int:
        return int.from_bytes(metadata[at : at + width], "little", signed=signed)

    def field(table: int, index: int) -> int:
        layout = table - number(table, 4, signed=True)
        return number(layout + 4 + 2 * index, 2) if 4 + 2 * index < number(layout, 2) else 0

    header = number(0, 4) + field(number(0, 4), 2)
    return field(header + number(header, 4), 3) != 0
