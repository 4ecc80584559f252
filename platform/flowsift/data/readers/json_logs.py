"""Reads the JSON that Zeek, Suricata and nfdump write, as flat tables with fixed columns."""

import itertools
import re
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from flowsift.data.readers.delimited import BLOCK_CHARACTERS, text_blocks
from flowsift.errors import InputError, LimitError
from flowsift.io.inputs import Input

_TEXT, _NUMBER, _WHOLE = pa.string(), pa.float64(), pa.int64()


def _fields(kind: pa.DataType, names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, kind) for name in names.split()]


_ZEEK = [
    *_fields(_TEXT, "uid id.orig_h id.resp_h proto service conn_state history"),
    *_fields(_NUMBER, "id.orig_p id.resp_p"),
    *_fields(_NUMBER, "duration orig_bytes resp_bytes missed_bytes"),
    *_fields(_NUMBER, "orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"),
]
_COUNTS = "pkts_toserver pkts_toclient bytes_toserver bytes_toclient"
_SURICATA = [
    *_fields(_TEXT, "event_type src_ip dest_ip proto app_proto"),
    *_fields(_NUMBER, "src_port dest_port"),
    ("flow_id", pa.uint64()),
    ("flow", pa.struct([*_fields(_NUMBER, _COUNTS), *_fields(_TEXT, "start end state reason")])),
    ("tcp", pa.struct(_fields(_TEXT, "tcp_flags_ts tcp_flags_tc state"))),
]
_NFDUMP = [
    *_fields(_TEXT, "first last t_first t_last src4_addr dst4_addr src6_addr dst6_addr tcp_flags"),
    *_fields(_NUMBER, "proto src_port dst_port"),
    *_fields(_NUMBER, "in_packets in_bytes out_packets out_bytes src_tos dst_tos"),
]


def read_json_log(source: Input, label_column: str | None) -> Iterator[pa.Table]:
    import pyarrow.json

    blocks = _records(source)
    first = next(blocks, "")
    fields, flatten = _recognised(source.name, first)
    label = re.search(rf'(?i)"({re.escape(label_column or "label")})"\s*:\s*"(?!<none>)', first)
    if label and label[1] not in dict(fields):
        fields = [*fields, (label[1], _TEXT)]
    options = pyarrow.json.ParseOptions(pa.schema(fields), True, "ignore")
    for block in itertools.chain([first], blocks):
        content = pa.py_buffer(block.encode())
        try:
            whole = pyarrow.json.ReadOptions(block_size=len(content) + 1)
            table = pyarrow.json.read_json(content, whole, options)
            if "event_type" in table.column_names:
                table = table.filter(pc.equal(table["event_type"], "flow"))
            columns = flatten(table) | ({label[1]: table[label[1]]} if label else {})
        except pa.ArrowException as error:
            raise InputError(f"{source.name}: a record cannot be read: {error}") from error
        yield pa.table(columns)


def _records(source: Input) -> Iterator[str]:
    """Whole objects, one after another. nfdump's are flat, and stand in one array."""
    rest, is_array = "", None
    for block in text_blocks(source):
        if is_array is None:
            is_array, block = block.lstrip().startswith("["), block.lstrip().removeprefix("[")
        if is_array:
            whole, brace, rest = (rest + block).rpartition("}")
            block = re.sub(r"\}\s*,", "}", whole.lstrip(", \n") + brace)
            if len(rest) > BLOCK_CHARACTERS:
                raise LimitError(f"{source.name}: a record is longer than 4 MiB")
        if block.strip():
            yield block
    if rest.strip() not in ("", "]"):
        raise InputError(f"{source.name}: the last record is cut short")


_Flatten = Callable[[pa.Table], dict[str, pa.ChunkedArray]]


def _recognised(file: str, text: str) -> tuple[list[tuple[str, pa.DataType]], _Flatten]:
    if '"conn_state"' in text:
        is_iso = re.search(r'"ts"\s*:\s*"', text)
        fields = [("ts", _TEXT if is_iso else _NUMBER), *_ZEEK]
        return fields, lambda table: {name: table[name] for name, _ in fields}
    if '"event_type"' in text:
        return _SURICATA, _suricata
    if '"in_packets"' in text:
        return _NFDUMP, _nfdump
    raise InputError(f"{file}: this JSON is not Zeek's conn.log, Suricata's eve.json or nfdump's")


def _seconds_between(
    first: pa.ChunkedArray, last: pa.ChunkedArray, zone: str | None
) -> pa.ChunkedArray:
    start, end = (each.cast(pa.timestamp("us", zone)).cast(_WHOLE) for each in (first, last))
    return pc.divide(pc.subtract(end, start), 1e6)


def _suricata(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """`timestamp` is when the record was written, which may be hours after the flow."""
    flat = table.flatten()
    return {
        **{name: flat[name] for name in ("flow_id", "src_ip", "src_port", "proto", "app_proto")},
        "dst_ip": flat["dest_ip"],
        "dst_port": flat["dest_port"],
        "start": flat["flow.start"],
        "duration": _seconds_between(flat["flow.start"], flat["flow.end"], "UTC"),
        **{name: flat[f"flow.{name}"] for name in _COUNTS.split()},
        **{
            name.replace(".", "_"): flat[name]
            for name in ("flow.state", "flow.reason", "tcp.state")
        },
        **{name: flat[f"tcp.{name}"] for name in ("tcp_flags_ts", "tcp_flags_tc")},
    }


def _nfdump(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Under the names of its CSV, so that one model reads both."""

    def either(*names: str) -> pa.ChunkedArray:
        return pc.coalesce(*(table[name] for name in names))

    first, last = either("first", "t_first"), either("last", "t_last")
    counts = {"ipkt": "in_packets", "ibyt": "in_bytes", "opkt": "out_packets", "obyt": "out_bytes"}
    return {
        "ts": first,
        "td": _seconds_between(first, last, None),
        "sa": either("src4_addr", "src6_addr"),
        "da": either("dst4_addr", "dst6_addr"),
        "sp": table["src_port"],
        "dp": table["dst_port"],
        "pr": table["proto"],
        "flg": table["tcp_flags"],
        "stos": table["src_tos"].fill_null(0),
        "dtos": table["dst_tos"].fill_null(0),
        **{name: table[key].fill_null(0) for name, key in counts.items()},
    }
