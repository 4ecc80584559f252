"""Labels sessions and flows from a table of rules: file patterns, addresses, ports and times."""

import hashlib
import ipaddress
import logging
import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import IntEnum
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.compute.arrow import factorize, pick
from flowsift.config import CONFIGS, bundled
from flowsift.data.flows.dialects import HEADINGS, squash
from flowsift.data.labels.classes import is_garbled, label_key
from flowsift.data.readers.delimited import read_delimited
from flowsift.data.times import start_times
from flowsift.errors import InputError, LimitError, suggestion
from flowsift.io.inputs import open_input
from flowsift.io.storage import Location

_PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17}
_MOST_CHARACTERS = 2 << 20
_WIDEST_ZONE_S = 14 * 3600
_REMARKS = {"comment", "description", "note", "remark"}
# As spreadsheets write them.
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%b %d, %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")

log = logging.getLogger(__name__)


def _ports(text: str) -> range:
    low, _, high = text.partition("-")
    return range(int(low.removesuffix(".0")), int((high or low).removesuffix(".0")) + 1)


def _protocol(text: str) -> int:
    return _PROTOCOLS.get(text.casefold()) or int(text.removesuffix(".0"))


def _time(text: str) -> float:
    if re.fullmatch(r"\d{9,}([.,]\d*)?", text):
        return float(text.replace(",", "."))
    try:
        readings = {datetime.fromisoformat(text)}
    except ValueError:
        readings = set()
        for parts in product(_DATES, _CLOCKS, ("", "%z", " %z")):
            with suppress(ValueError):
                readings.add(datetime.strptime(text, "".join(parts)))
    if len(readings) > 1:
        raise InputError("could have the day or the month first; write it as in 2017-07-31")
    if not readings:
        raise ValueError(text)
    moment = readings.pop()
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


_ADDRESS = (lambda text: ipaddress.ip_network(text, strict=False), "an address or network")
_PORT = (_ports, "a port or a range such as 6000-6063")
_TIME = (_time, "a time such as 2017-07-07T15:56:00-03:00")
_COLUMNS: dict[str, tuple[Any, str]] = {
    "label": (str, "a label"),
    "pattern": (str.casefold, "a pattern"),
    "src_ip": _ADDRESS,
    "src_port": _PORT,
    "dst_ip": _ADDRESS,
    "dst_port": _PORT,
    "protocol": (_protocol, "tcp, udp or a number"),
    "start": _TIME,
    "end": _TIME,
}
_OPPOSITES = {
    "src_ip": "dst_ip",
    "dst_ip": "src_ip",
    "src_port": "dst_port",
    "dst_port": "src_port",
    "protocol": "protocol",
}
_SPELLINGS = {squash(name): name for name in _COLUMNS} | {"file": "pattern", "filename": "pattern"}


class Reach(IntEnum):
    """How near any row has come to meeting a rule."""

    NO_FILE = 0
    FILE = 1
    IN_ANOTHER_ZONE = 2
    MET = 3


@dataclass(frozen=True)
class Rules:
    """The first rule that a row meets, in either direction, gives its label."""

    name: str
    rules: list[dict[str, Any]]
    is_bundled: bool

    @classmethod
    def load(cls, name: str) -> "Rules":
        file = bundled("labels", name, ".csv")
        name = file.base_name.removesuffix(".csv") if _is_bundled(file) else file.name
        with open_input(file) as source:
            text = read_delimited(source)
            rows, size = list[list[str]](), 0
            for block in text.blocks:
                size += len(block)
                if size > _MOST_CHARACTERS:
                    raise LimitError(f"{name}: rules are limited to {_MOST_CHARACTERS >> 20} MiB")
                rows += [row for row in text.cells(block) if not row[0].startswith("#")]
        columns = []
        for heading in text.header:
            column = _SPELLINGS.get(squash(HEADINGS.get(squash(heading), heading)), "")
            if heading and not column and squash(heading).removesuffix("s") not in _REMARKS:
                raise InputError(
                    f"{name}: unknown column '{heading}'. {suggestion(heading, _COLUMNS)}"
                )
            columns.append(column)
        rules: list[dict[str, Any]] = []
        for number, row in enumerate(rows, 1):
            rule = {}
            for column, cell in zip(columns, row, strict=False):
                if column and cell and cell != "*":
                    parse, expected = _COLUMNS[column]
                    try:
                        rule[column] = parse(cell)
                    except (InputError, ValueError) as error:
                        cause = error if isinstance(error, InputError) else f"is not {expected}"
                        raise InputError(f"{name}: rule {number}: '{cell}' {cause}") from None
            if "label" not in rule or any(row[len(columns) :]):
                raise InputError(f"{name}: rule {number} needs a label, and one cell a column")
            if is_garbled(rule["label"]):
                raise InputError(f"{name}: rule {number} is not UTF-8. Save the file as UTF-8.")
            _refuse_stray_note(f"{name}: rule {number}", rule, row, rules[-1] if rules else {})
            rules.append(rule)
        if not rules:
            raise InputError(f"{name}: it holds no rules")
        return cls(name, rules, _is_bundled(file))

    def digest(self) -> str:
        return hashlib.sha256(repr(self.rules).encode()).hexdigest()[:16]

    def label(self, table: pa.Table, folder: str, reach: Counter[str]) -> pa.Array:
        """Each row's label, or "". Raises each rule's `reach`, which is kept by its number.

        `folder` is where the rows' files lie, if their names may not say so.
        """
        files, file_of = factorize(table["file"])
        paths = [
            (posixpath.join(folder, posixpath.basename(file)) if folder else file).casefold()
            for file in files
        ]
        ends, starts = _Ends(table, f"{files[0]}: {self.name}"), None
        chosen = np.full(len(table), len(self.rules))
        for number, rule in reversed(list(enumerate(self.rules))):
            is_named = np.array([_names_file(rule.get("pattern", "*"), path) for path in paths])
            if not is_named.any():
                continue
            met = near = is_named[file_of] & ends.meet(rule)
            if "start" in rule or "end" in rule:
                starts = start_times(table, ends.origin) if starts is None else starts
                outside = np.maximum(
                    rule.get("start", -np.inf) - starts, starts - rule.get("end", np.inf)
                )
                met, near = met & (outside <= 0), met & (outside <= _WIDEST_ZONE_S)
            chosen[met] = number
            reached = (
                Reach.MET if met.any() else Reach.IN_ANOTHER_ZONE if near.any() else Reach.FILE
            )
            reach[str(number)] = max(reach[str(number)], int(reached))
        return pick([*(rule["label"] for rule in self.rules), ""], chosen)

    def check(self, reach: Counter[str], classes: Iterable[str], *, every_rule: bool) -> None:
        """Refuse a rule that no row met, as the rows that it meant would get another label.

        Rows to score may be a part of what the rules describe, so without `every_rule` only one
        that another time zone would meet is refused.
        """
        if self.is_bundled:  # it names all the files of a collection
            return
        found, labels_all = set(map(label_key, classes)), len(self.rules[-1]) == 1
        for number, rule in enumerate(self.rules):
            reached = Reach(reach[str(number)])
            if reached == Reach.MET or len(rule) == 1:
                continue
            message = f"{self.name}: rule {number + 1} ({rule['label']}) meets no row"
            if reached == Reach.IN_ANOTHER_ZONE:
                raise InputError(
                    f"{message}, but would in another time zone. Times without a zone are UTC:"
                    " write yours as in 2017-07-07T15:56-03:00."
                )
            if reached == Reach.NO_FILE:
                message += f", since no file is named like '{rule['pattern']}'"
            loses_class = labels_all and label_key(rule["label"]) not in found
            if every_rule and (reached == Reach.FILE or loses_class):
                raise InputError(f"{message}. Mend it, or start its line with #.")
            log.warning("%s", message)


class _Ends:
    """The addresses, ports and protocols of sessions or flows. Each is parsed when first used."""

    def __init__(self, table: pa.Table, origin: str) -> None:
        self._table, self.origin = table, origin
        self._parsed: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def meet(self, rule: dict[str, Any]) -> np.ndarray:
        """Which rows meet a rule's conditions on them, in either direction."""
        forward, backward = np.ones((2, len(self._table)), bool)
        for name, opposite in _OPPOSITES.items():
            if name not in rule:
                continue
            if self._heading(name) is None:
                raise InputError(f"{self.origin} asks for {name}, which these rows lack")
            forward &= self._among(name, rule[name])
            backward &= self._among(opposite, rule[name])
        return forward | backward

    def _heading(self, name: str) -> str | None:
        if "payload" in self._table.column_names and "src_port" not in self._table.column_names:
            return None  # idx rows hold only placeholders
        spellings = (name, HEADINGS[squash(name)], name.removesuffix("col"))  # Zeek's `proto`
        return next((each for each in spellings if each in self._table.column_names), None)

    def _among(self, name: str, wanted: Any) -> np.ndarray:
        if (heading := self._heading(name)) is None:
            return np.zeros(len(self._table), bool)
        if name not in self._parsed:
            cells, index = factorize(self._table[heading])
            parse = _address if name.endswith("ip") else _number
            self._parsed[name] = np.array([parse(str(cell)) for cell in cells]), index
        values, index = self._parsed[name]
        if name.endswith("ip"):
            return np.array([value is not None and value in wanted for value in values])[index]
        if name == "protocol":
            return (values == wanted)[index]
        return ((values >= wanted.start) & (values < wanted.stop))[index]


def _address(cell: str) -> Any:
    with suppress(ValueError):
        return ipaddress.ip_address(cell)
    return None


def _number(cell: str) -> int:
    """A row's port or protocol, or -1 if its cell holds none."""
    with suppress(ValueError):
        return _protocol(cell)
    return -1


def _is_bundled(file: Location) -> bool:
    return file.parent.path == Location.of(CONFIGS / "labels").path


def _refuse_stray_note(
    origin: str, rule: dict[str, Any], cells: list[str], above: dict[str, Any]
) -> None:
    """A note in the label's column reads as a rule without conditions, which every row meets."""
    if len(above) == 1 and len(rule) > 1:
        raise InputError(
            f"{origin} can never apply, since '{above['label']}' above it has no conditions. Move"
            " that line last, or start it with # if it is a note."
        )
    if len(above) != 1 and len(cells) == 1:
        raise InputError(
            f"{origin}: '{cells[0]}' alone could be a note, or the label of all other rows. Start"
            " a note with #, or give the rule its empty cells."
        )


def _names_file(pattern: str, path: str) -> bool:
    """A pattern is matched against as many of the path's last parts as it has itself."""
    return fnmatchcase("/".join(path.split("/")[-1 - pattern.count("/") :]), pattern)
