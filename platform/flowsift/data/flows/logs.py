"""What the columns of each kind of flow log mean. Names are as `name_for` gives them."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from flowsift.capture.record import ACK, FIN, RST, SYN
from flowsift.compute.arrow import factorize, pick
from flowsift.data.flows.cells import whole_number

Parts = Callable[[str], list[str]]  # the categories that a cell holds
NOT_A_FLOW = "a management record, not a flow"
_FLAG_LETTERS = "FSRPAUEC"  # from the lowest bit
_PROTOCOLS = {"icmp": 1, "igmp": 2, "tcp": 6, "udp": 17, "gre": 47, "esp": 50, "sctp": 132}
_PROTOCOLS |= dict.fromkeys(("icmp6", "ipv6-icmp", "icmpv6"), 58)
_ZEEK_FLAGS = {"S": SYN, "H": SYN | ACK, "A": ACK, "D": ACK, "F": FIN, "R": RST}


def _whole(cell: str) -> list[str]:
    return [cell.casefold()]


def _protocol(cell: str) -> list[str]:
    return [str(_PROTOCOLS.get(cell.casefold(), cell.casefold()))]


def _listed(cell: str) -> list[str]:
    return cell.casefold().split(",")


def _bits(number: int) -> list[str]:
    return [letter for bit, letter in enumerate(_FLAG_LETTERS) if number >> bit & 1]


def _decimal_flags(cell: str) -> list[str]:
    return _bits(whole_number(cell) or 0)


def _hex_flags(cell: str) -> list[str]:
    return _bits(int(cell, 16) if re.fullmatch("[0-9a-fA-F]{1,2}", cell) else 0)


def _lettered_flags(cell: str) -> list[str]:
    return [letter for letter in _FLAG_LETTERS if letter in cell]


def _history(cell: str) -> list[str]:
    """Zeek writes the originator's letters as capitals."""
    events = [f"{'orig' if each.isupper() else 'resp'} {each.upper()}" for each in cell]
    return ["flipped" if event == "resp ^" else event for event in events]


def _argus_state(cell: str) -> list[str]:
    """A word, or the TCP flags of each side, as in FSPA_FSPA."""
    if "_" not in cell:
        return [cell.casefold()]
    sides = zip(("src", "dst"), cell.split("_", 1), strict=True)
    return [f"{side} {letter}" for side, flags in sides for letter in _lettered_flags(flags)]


def _argus_direction(cell: str) -> list[str]:
    return [word for mark, word in (("<", "in"), (">", "out"), ("?", "unsure")) if mark in cell]


CATEGORIES: dict[str, Parts] = {
    **dict.fromkeys(("conn_state", "app_proto", "l7_proto"), _whole),
    **dict.fromkeys(("Protocol", "proto", "pr"), _protocol),
    **dict.fromkeys(("flow_state", "flow_reason", "tcp_state", "ftp_command_ret_code"), _whole),
    **dict.fromkeys(("ICMP Type", "icmp_ipv4_type", "dns_query_type"), _whole),
    **dict.fromkeys(("tcp_flags", "client_tcp_flags", "server_tcp_flags"), _decimal_flags),
    **dict.fromkeys(("tcp_flags_ts", "tcp_flags_tc"), _hex_flags),
    "service": _listed,
    "history": _history,
    "flg": _lettered_flags,
    "state": _argus_state,
    "dir": _argus_direction,
}


@dataclass(frozen=True)
class LogFormat:
    name: str
    packets: tuple[str, str]  # from the source, and from the destination
    bytes: tuple[str, str]
    duration: str
    flags: tuple[str, ...] = ()  # the columns that show the TCP flags, the source's first
    identifiers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    unused: str = "$^"  # a pattern for columns that describe the network, not the flow
    duration_unit_s: float = 1
    link_bytes: int = 0  # of each packet, that `bytes` counts before the IP header

    def identifies(self, column: str) -> bool:
        is_named = any(column in own for own in self.identifiers.values())
        return is_named or re.match(self.unused, column) is not None


_ENDS = {"Src IP": ("sa",), "Dst IP": ("da",), "Src Port": ("sp",), "Dst Port": ("dp",)}
FORMATS = (
    LogFormat(
        "Zeek",
        ("orig_pkts", "resp_pkts"),
        ("orig_ip_bytes", "resp_ip_bytes"),
        "duration",
        ("history",),
        {"Timestamp": ("ts",)},
        unused="local_|tunnel_|ip_proto|.*vlan",
    ),
    LogFormat(
        "Suricata",
        ("pkts_toserver", "pkts_toclient"),
        ("bytes_toserver", "bytes_toclient"),
        "duration",
        ("tcp_flags_ts", "tcp_flags_tc"),
        {"Timestamp": ("start",)},
        link_bytes=14,
    ),
    LogFormat(
        "nfdump",
        ("ipkt", "opkt"),
        ("ibyt", "obyt"),
        "td",
        ("flg",),
        _ENDS | {"Timestamp": ("ts",)},
        unused="(fwd|in|out|[sd]as|[sd]mk|dir|[sd]vln|[csa]l|exid|eth|nhb?|ra|te|tr)$",
    ),
    LogFormat(
        "nProbe",
        ("in_pkts", "out_pkts"),
        ("in_bytes", "out_bytes"),
        "flow_duration_milliseconds",
        ("client_tcp_flags", "server_tcp_flags", "tcp_flags"),
        {
            "Src IP": ("ipv6_src_addr",),
            "Dst IP": ("ipv6_dst_addr",),
            "Timestamp": ("flow_start_milliseconds", "first_switched"),
        },
        unused="flow_(start|end)_|.*_(switched|snmp|as|vlan|mask)$|sampling_",
        duration_unit_s=1e-3,
    ),
    *(
        LogFormat(
            "Argus",
            (f"src{joint}pkts", f"tot{joint}pkts"),
            (f"src{joint}bytes", f"tot{joint}bytes"),
            "dur",
            ("state",),
            {"Timestamp": (f"start{joint}time",)},
            link_bytes=14,
        )
        for joint in ("_", "")  # only their capitals part its words
    ),
)


def is_json(head: bytes) -> bool:
    return re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', head) is not None


def is_log(head: bytes) -> bool:
    """Whether a file starts as Zeek's conn.log or a JSON log does."""
    keys = rb'"(conn_state|event_type|in_packets)"\s*:' if is_json(head) else rb"\n#path\tconn"
    return re.search(keys, head[:8192]) is not None


def log_format(columns: Collection[str]) -> LogFormat | None:
    """Argus may lack the source's packets, so each format needs one of its two such columns."""
    names = set(columns)
    fits = (each for each in FORMATS if each.bytes[0] in names and names & set(each.packets))
    return next(fits, None)


def with_identifiers(table: pa.Table) -> pa.Table:
    """A log's addresses, ports, protocol and time, also under CICFlowMeter's names."""
    known = log_format(names := table.column_names)
    if known is None:
        return table
    for heading, own in known.identifiers.items():
        if heading not in names and (name := next(filter(names.__contains__, own), None)):
            table = table.append_column(heading, table[name].cast(pa.string()))
    if "Protocol" not in names and (name := next((n for n in ("proto", "pr") if n in names), "")):
        written, index = factorize(table[name].cast(pa.string()))
        protocols = [_protocol(str(each))[0] for each in written]
        table = table.append_column("Protocol", pick(protocols, index))
        if "man" in protocols:
            reasons, reason_of = factorize(table["dropped"])
            reason_of = np.where(index == protocols.index("man"), len(reasons), reason_of)
            dropped = pick([*reasons, NOT_A_FLOW], reason_of)
            table = table.set_column(names.index("dropped"), "dropped", dropped)
    if known.name == "Suricata":  # its own name for its key
        table = table.rename_columns([{"Flow ID": "flow_id"}.get(n, n) for n in table.column_names])
    return table


def parts_of(table: pa.Table, column: str) -> tuple[list[set[str]], np.ndarray]:
    """The categories of each distinct cell, and each row's index among those."""
    values, index = factorize(table[column])
    cells = [f"{each:g}" if isinstance(each, float) else each or "" for each in values]
    found = [set() if cell in ("", "-", "nan") else {*CATEGORIES[column](cell)} for cell in cells]
    return found, index


def tcp_flags(table: pa.Table, known: LogFormat) -> tuple[np.ndarray, np.ndarray]:
    """The flags that the source sent, and those that either side did."""
    own, every = np.zeros((2, len(table)), np.uint8)
    for place, column in enumerate(name for name in known.flags if name in table.column_names):
        found, index = parts_of(table, column)
        of_source = [[p for p in parts if not p.startswith(("resp ", "dst "))] for parts in found]
        every |= np.array(list(map(_as_bits, found)), np.uint8)[index]
        own |= np.array(list(map(_as_bits, of_source)), np.uint8)[index] * (place == 0)
    return own, every


def _as_bits(parts: Collection[str]) -> int:
    bits = 0
    for part in parts:
        side, _, letter = part.rpartition(" ")
        if side in ("orig", "resp"):
            bits |= _ZEEK_FLAGS.get(letter, 0)
        elif len(letter) == 1 and letter in _FLAG_LETTERS:
            bits |= 1 << _FLAG_LETTERS.index(letter)
    return bits
