"""Labels sessions and flows from a table of rules: file patterns, addresses, ports and times."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from flowsift.arrays import factorize, pick, to_numpy
from flowsift.config import bundled
from flowsift.data.delimited import read_delimited
from flowsift.data.dialects import HEADINGS, squash
from flowsift.errors import InputError, suggestion
from flowsift.storage import open_input

_PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17}
_REMARKS = {"comment", "description", "note", "remark"}
# As spreadsheets write them.
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%b %d, %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def _ports(text: str) -> range:
    low, _, high = text.partition("-")
    return range(int(low), int(high or low) + 1)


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
    "protocol": (lambda text: _PROTOCOLS.get(text.casefold()) or int(text), "tcp, udp or a number"),
    "start": _TIME,
    "end": _TIME,
}
_SPELLINGS = {squash(name): name for name in _COLUMNS} | {"file": "pattern", "filename": "pattern"}


@dataclass(frozen=True)
class Rules:
    """The first rule that a row meets, in either direction, gives its label."""

    rules: list[dict[str, Any]]

    @classmethod
    def load(cls, name: str) -> "Rules":
        with open_input(bundled("labels", name, ".csv")) as source:
            text = read_delimited(source)
            rows = [
                row
                for block in text.blocks
                for row in text.cells(block)
                if not row[0].startswith("#")
            ]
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
            _refuse_stray_note(f"{name}: rule {number}", rule, row, rules[-1] if rules else {})
            rules.append(rule)
        if not rules:
            raise InputError(f"{name}: it holds no rules")
        return cls(rules)

    def label(self, path: str, ends: dict[str, pa.ChunkedArray], starts: np.ndarray) -> pa.Array:
        """Each row's label, or "". `ends` holds the five endpoint columns, `starts` seconds."""
        chosen = np.full(len(starts), len(self.rules))
        addresses = {end: factorize(ends[f"{end}_ip"]) for end in ("src", "dst")}
        parsed: dict[str, list] = {}

        def meets(rule: dict[str, Any], role: str, end: str) -> np.ndarray:
            met = np.ones(len(starts), bool)
            if network := rule.get(f"{role}_ip"):
                values, index = addresses[end]
                if end not in parsed:
                    parsed[end] = [ipaddress.ip_address(value) for value in values]
                met &= np.array([address in network for address in parsed[end]])[index]
            if (ports := rule.get(f"{role}_port")) is not None:
                port = to_numpy(ends[f"{end}_port"])
                met &= (port >= ports.start) & (port < ports.stop)
            return met

        for number, rule in reversed(list(enumerate(self.rules))):
            if not _names_file(rule.get("pattern", "*"), path.casefold()):
                continue
            met = meets(rule, "src", "src") & meets(rule, "dst", "dst")
            met |= meets(rule, "src", "dst") & meets(rule, "dst", "src")
            met &= (starts >= rule.get("start", -np.inf)) & (starts <= rule.get("end", np.inf))
            if "protocol" in rule:
                met &= to_numpy(ends["protocol"]) == rule["protocol"]
            chosen[met] = number
        return pick([*(rule["label"] for rule in self.rules), ""], chosen)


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
