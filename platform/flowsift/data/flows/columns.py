"""Decides which columns of a table are features, the label, or neither."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flowsift.data.flows.dialects import (
    DIALECTS,
    FEATURES,
    HEADINGS,
    IDENTIFIERS,
    Dialect,
    recognise,
    squash,
)
from flowsift.data.flows.logs import log_format
from flowsift.errors import InputError, suggestion

# In order of preference. Those not chosen are derived from the label, and left out.
_LABELS = (
    "label",
    "labels",
    "labelb",
    "class",
    "target",
    "attack",
    "attacktype",
    "attackcat",
    "category",
    "y",
)
_FROM_LABEL = re.compile(
    r"label|^class|class$|^target$|attack|malicious|attempted|^category$|^inbound$"
)
_IDENTIFYING_WORDS = {
    *("id", "uid", "idx", "index", "row", "no", "unnamed", "ip", "addr", "address", "mac", "port"),
    *("timestamp", "ts", "date", "datetime", "epoch", "stime", "ltime", "seen"),
}
_IDENTIFYING_NAMES = {"", "time", "start", "end", "starttime", "endtime", "flowstart", "flowend"}
_MEASURING_WORDS = {
    *("size", "length", "len", "bytes", "octets", "bits", "packets", "pkts"),
    *("duration", "dur", "iat", "idle", "rate", "bps", "pps"),
}
RESERVED = ("file", "row", "label", "dropped", "row_id", "from_capture")


@dataclass(frozen=True)
class Layout:
    """The role of each column of one file."""

    header: tuple[str, ...]
    names: list[str]  # our name for each column: a schema heading, `label`, its own, or ""
    numeric: list[str]  # the names that may be features
    is_cic: bool

    def dialect(self, values: Callable[[str], np.ndarray], expected: Dialect | None) -> Dialect:
        """`values` gives a column's first values by its heading, or none if it is absent."""
        return recognise(self.header, values, expected) if self.is_cic else DIALECTS["other"]


def own_name(column: str) -> str:
    """The name of a column outside the schema, the same however it is spelt."""
    name = "_".join(_words(column))
    return f"{name}_" if name in RESERVED else name


def name_for(column: str) -> str:
    return HEADINGS.get(squash(column)) or own_name(column)


def is_identifying(name: str) -> bool:
    """Whether a column holds an id, address, port or time, or was made from the label."""
    identifying = _IDENTIFYING_WORDS.intersection(_words(name))
    return (
        name in IDENTIFIERS
        or squash(name) in _IDENTIFYING_NAMES
        or bool(identifying - ({"ip"} if is_measurement(name) else set()))  # as in orig_ip_bytes
        or _FROM_LABEL.search(squash(name)) is not None
    )


def is_measurement(name: str) -> bool:
    """Whether a column's name says that it is a feature, however its values look."""
    return name in FEATURES or not _MEASURING_WORDS.isdisjoint(_words(name))


def find_label(file: str, header: list[str], label_column: str | None) -> int | None:
    squashed = [squash(column) for column in header]
    if label_column and squash(label_column) not in squashed:
        raise InputError(f"{file}: no column '{label_column}'. {suggestion(label_column, header)}")
    wanted = [squash(label_column)] if label_column else _LABELS
    return next((squashed.index(name) for name in wanted if name in squashed), None)


def lay_out(
    file: str, header: list[str], is_numeric: list[bool], label_column: str | None
) -> Layout:
    squashed, label = list(map(squash, header)), find_label(file, header, label_column)
    names: list[str] = []
    for place, column in enumerate(header):
        name = "label" if place == label else name_for(column)
        if name in names and name and name != "Fwd Header Length":
            raise InputError(f"{file}: two columns are called '{column}'")
        names.append("" if name in names or squashed[place] == "fwdheaderlength1" else name)
    known = {name for name in HEADINGS.values() if name not in IDENTIFIERS}.intersection(names)
    numbers = [name for name, number in zip(names, is_numeric, strict=True) if number and name]
    others = [name for name in numbers if name not in known and not is_identifying(name)]
    if log := log_format(names):  # some of its short names are identifiers
        others = [name for name in others if not log.identifies(name)]
    numeric = [name for name in names if name in known or name in others]
    return Layout(tuple(header), names, numeric, is_cic=len(known) > len(others))


def _words(column: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).casefold())
