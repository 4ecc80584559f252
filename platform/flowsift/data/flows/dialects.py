"""What the columns of each CICFlowMeter version are called, and what they mean.

The schema is the corrected meter's 94 columns. A *dialect* is one spelling of them; a *meter*
is one way of computing them, which several dialects can share.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from flowsift.errors import InputError, suggestion

# Schema | CICIDS2017 and DDoS2019 | IDS2018 and the Python package | others seen in republished
# copies. An empty cell repeats the first; {d} stands for Fwd and Bwd, {s} for each statistic.
_NAMES = """
Flow Duration||
Total Fwd Packet|Total Fwd Packets|Tot Fwd Pkts
Total Bwd packets|Total Backward Packets|Tot Bwd Pkts
Total Length of {d} Packet|Total Length of {d} Packets|TotLen {d} Pkts|{d} Packets Length Total
{d} Packet Length {s}||{d} Pkt Len {s}
Flow Bytes/s||Flow Byts/s
Flow Packets/s||Flow Pkts/s
Flow IAT {s}||
{d} IAT Total||{d} IAT Tot
{d} IAT {s}||
{d} PSH Flags||
{d} URG Flags||
{d} Header Length||{d} Header Len
{d} Packets/s||{d} Pkts/s
Packet Length Min|Min Packet Length|Pkt Len Min
Packet Length Max|Max Packet Length|Pkt Len Max
Packet Length Mean||Pkt Len Mean
Packet Length Std||Pkt Len Std
Packet Length Variance||Pkt Len Var
FIN Flag Count||FIN Flag Cnt
SYN Flag Count||SYN Flag Cnt
RST Flag Count||RST Flag Cnt
PSH Flag Count||PSH Flag Cnt
ACK Flag Count||ACK Flag Cnt
URG Flag Count||URG Flag Cnt
CWR Flag Count|CWE Flag Count|CWE Flag Count
ECE Flag Count||ECE Flag Cnt
Down/Up Ratio||
Average Packet Size||Pkt Size Avg|Avg Packet Size
{d} Segment Size Avg|Avg {d} Segment Size|{d} Seg Size Avg
{d} Bytes/Bulk Avg|{d} Avg Bytes/Bulk|{d} Byts/b Avg
{d} Packet/Bulk Avg|{d} Avg Packets/Bulk|{d} Pkts/b Avg
{d} Bulk Rate Avg|{d} Avg Bulk Rate|{d} Blk Rate Avg
Subflow {d} Packets||Subflow {d} Pkts
Subflow {d} Bytes||Subflow {d} Byts
FWD Init Win Bytes|Init_Win_bytes_forward|Init Fwd Win Byts|Init Fwd Win Bytes
Bwd Init Win Bytes|Init_Win_bytes_backward|Init Bwd Win Byts|Init Bwd Win Bytes
Fwd Act Data Pkts|act_data_pkt_fwd||Fwd Act Data Packets
Fwd Seg Size Min|min_seg_size_forward|
Active {s}||
Idle {s}||
"""
_ROWS = list(
    dict.fromkeys(
        tuple((cell or line.split("|")[0]).format(d=d, s=s) for cell in line.split("|"))
        for line in _NAMES.strip().splitlines()
        for d in ("Fwd", "Bwd")
        for s in ("Mean", "Std", "Max", "Min")
    )
)
_SHARED, _LONG, _SHORT = ({row[0]: row[column] for row in _ROWS} for column in range(3))
_ADDED_2021 = ("Fwd RST Flags", "Bwd RST Flags", "ICMP Code", "ICMP Type")
_ADDED_SINCE = (
    "Bwd Act Data Pkts",
    "Bwd Seg Size Min",
    *(f"{way} TCP Retrans. Count" for way in ("Fwd", "Bwd", "Total")),
)
_CONNECTION_TIME = "Total Connection Flow Time"

IDENTIFIERS = {
    "Flow ID": (),
    "Src IP": ("Source IP", "src addr", "source address", "ipv4 src addr", "id.orig_h", "srcip"),
    "Src Port": ("Source Port", "sport", "l4 src port", "id.orig_p"),
    "Dst IP": ("Destination IP", "dst addr", "destination address", "ipv4 dst addr", "id.resp_h"),
    "Dst Port": ("Destination Port", "dport", "dsport", "l4 dst port", "id.resp_p"),
    "Protocol": (),
    "Timestamp": (),
}
_FLAGS = [f"{flag} Flag Count" for flag in ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "CWR", "ECE")]
# The original meter wrote its flags in hash-table order under those headings. By 2019 a renamed
# key had moved CWR from last to first.
_ORDER_2017 = ("RST", "PSH", "ECE", "SYN", "ACK", "FIN", "URG", "CWR")
_ORDER_2019 = ("CWR", *_ORDER_2017[:-1])


def squash(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"per(s|sec|second)$", "s", re.sub(r"[\W_]+", "", name.casefold()))


@dataclass(frozen=True)
class Dialect:
    name: str
    meter: str
    spellings: Mapping[str, str] = field(default_factory=dict)  # by the schema's names
    flag_order: tuple[str, ...] = ()
    counts_padding: bool = False

    def __hash__(self) -> int:
        return hash(self.name)

    def meaning(self, heading: str) -> str:
        """What the column under one of the schema's headings really holds."""
        if self.flag_order and heading in _FLAGS:
            return f"{self.flag_order[_FLAGS.index(heading)]} Flag Count"
        return heading

    def spelling(self, meaning: str) -> str:
        """The heading under which this dialect's files hold a feature."""
        heading = next((flag for flag in _FLAGS if self.meaning(flag) == meaning), meaning)
        return self.spellings.get(heading, heading)


_CORRECTED_2017 = _SHARED | {name: name for name in _ADDED_2021}
DIALECTS = {
    dialect.name: dialect
    for dialect in (
        Dialect(
            "corrected",
            "corrected",
            _CORRECTED_2017 | {name: name for name in (*_ADDED_SINCE, _CONNECTION_TIME)},
        ),
        Dialect(
            "cicids2017-corrected",
            "corrected",
            _CORRECTED_2017 | {_CONNECTION_TIME: "Total TCP Flow Time"},
        ),
        Dialect("cicids2017", "original", _LONG, _ORDER_2017, counts_padding=True),
        Dialect("ddos2019", "original", _LONG, _ORDER_2019),
        Dialect("ids2018", "original", _SHORT, _ORDER_2017),
        Dialect("upstream", "upstream", _SHARED),
        Dialect("python", "python", _SHORT | {"CWR Flag Count": "CWR Flag Count"}),
        Dialect("other", "other"),
    )
}
FEATURES = list(DIALECTS["corrected"].spellings)
METERS = {
    "corrected": "the corrected CICFlowMeter",
    "original": "the original CICFlowMeter (published CICIDS2017, IDS2018, DDoS2019)",
    "upstream": "the upstream CICFlowMeter 4",
    "python": "the cicflowmeter Python package",
    "other": "no known meter",
}
# Columns that one meter's dialects do not all compute alike, so that packets cannot give them.
UNREPRODUCIBLE = {
    "corrected": {
        *_ADDED_SINCE,
        _CONNECTION_TIME,
        "Bwd Init Win Bytes",
        "Fwd Act Data Pkts",
        *(name for name in FEATURES if name.startswith("Subflow")),
    },
    # For UDP these hold whatever the last TCP packet of any flow left behind.
    "original": {"Fwd Header Length", "Bwd Header Length", "Fwd Seg Size Min"},
}
HEADINGS = (
    {squash(name): row[0] for row in _ROWS for name in row}
    | {squash(text): name for each in DIALECTS.values() for name, text in each.spellings.items()}
    | {squash(text): name for name, others in IDENTIFIERS.items() for text in (name, *others)}
)


def dialect_named(name: str) -> Dialect:
    if name not in DIALECTS:
        raise InputError(f"unknown dialect '{name}'. {suggestion(name, DIALECTS)}")
    return DIALECTS[name]


def recognise(
    header: tuple[str, ...], values: Callable[[str], np.ndarray], expected: Dialect | None
) -> Dialect:
    """The dialect of a CICFlowMeter table, from its names and its first values by heading.

    Where these leave a choice, as a few selected columns do, `expected` settles it.
    """
    names, fitting = _spelt_like(header)
    evidence = []
    if "ids2018" in fitting:
        # The package has an order of its own, and measures whole frames, which are never empty.
        shortest = values("Packet Length Min")
        never_empty = len(shortest) >= 50 and np.nanmin(shortest) >= 40 and "src_ip" in header
        evidence = ["python"] if never_empty or "flowduration,flowbytss" in ",".join(names) else []
    elif "cicids2017" in fitting:
        # The first packet's PSH flag is written twice, which shows the order of the flags.
        pushed = values("Fwd PSH Flags") == 1
        for name, heading in (("cicids2017", _FLAGS[1]), ("ddos2019", _FLAGS[2])):
            if pushed.any() and np.array_equal(values(heading) == 1, pushed):
                evidence.append(name)
        if not evidence and ("simillarhttp" in names or "inbound" in names):
            evidence = ["ddos2019"]
    fitting = evidence or fitting
    return expected if expected and expected.name in fitting else DIALECTS[fitting[0]]


@lru_cache(maxsize=64)
def _spelt_like(header: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The squashed names, and the dialects that spell the most of them; complete ones if any."""
    names = [squash(name) for name in header]
    spelt = {each.name: set(map(squash, each.spellings.values())) for each in DIALECTS.values()}
    most = max(len(own.intersection(names)) for own in spelt.values())
    fitting = [name for name, own in spelt.items() if len(own.intersection(names)) == most]
    return names, [name for name in fitting if spelt[name] <= set(names)] or fitting
