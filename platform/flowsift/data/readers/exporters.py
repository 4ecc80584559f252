"""Packet sequences as ipfixprobe, CESNET's DataZoo and NFStream write them, under our names."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.compute.arrow import to_arrow, to_numpy
from flowsift.data.flows.dialects import squash
from flowsift.errors import InputError

SIZE_COLUMNS = ("ppipktlengths", "ppi", "spltps")
_TYPE = re.compile(r"^(u?int\d+|time|ipaddr|macaddr|string|bytes|float|double)\*? ")  # ipfixprobe's
_NAMES = {
    "ppipktlengths": "sizes",
    "ppipktdirections": "directions",
    "timefirst": "start",
    "spltps": "sizes",
    "spltdirection": "directions",
    "spltpiatms": "gapsms",
    **dict.fromkeys(("tlssni", "quicsni", "requestedservername"), "servername"),
    "bidirectionalfirstseenms": "start",
}
_PPI = r"^\[\s*(?P<gapsms>\[.*?\]),\s*(?P<directions>\[.*?\]),\s*(?P<sizes>\[.*?\])"


def key_of(column: str) -> str:
    return squash(_TYPE.sub("", column))


def plain_columns(file: str, table: pa.Table) -> dict[str, pa.Array]:
    given = {key_of(name): table[name].combine_chunks() for name in table.column_names}
    try:
        if "ppipktlengths" in given:
            given |= _ipfixprobe(given)
        elif "ppi" in given:  # gaps, directions, sizes and perhaps push flags, in one list
            lists = pc.extract_regex(given["ppi"], _PPI)
            if lists.null_count:
                raise InputError(f"{file}: PPI must hold three lists: gaps, directions and sizes")
            given |= {field.name: lists.field(field.name) for field in lists.type}
        elif "spltps" in given:
            given |= _nfstream(file, given)
    except pa.ArrowException as error:
        raise InputError(f"{file}: its lists of packets cannot be read: {error}") from error
    return {_NAMES[key]: column for key, column in given.items() if key in _NAMES} | given


def _ipfixprobe(given: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Its sizes are those of payloads, and it gives each packet's time."""
    listed = {"ppipktlengths", "ppipktdirections"} & given.keys()
    columns = {key: pc.replace_substring(given[key], "|", ",") for key in listed}
    if "ppipkttimes" in given:
        inner = pc.utf8_trim(given["ppipkttimes"], "[] ")
        lists = pc.split_pattern(pc.if_else(pc.equal(inner, ""), None, inner), "|")
        times = to_numpy(lists.flatten().cast(pa.timestamp("ns")).cast(pa.int64()))
        # A row's first gap reaches into the row before, and is not used.
        gaps = to_arrow(np.diff(times, prepend=times[:1]))
        columns["gapsns"] = pa.ListArray.from_arrays(lists.offsets, gaps)
    return columns


def _nfstream(file: str, given: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """It fills its lists up with -1, and counts headers unless it is told not to."""
    columns = {}
    for key in {"spltps", "spltdirection", "spltpiatms"} & given.keys():
        text = given[key]
        if pa.types.is_nested(text.type):
            inner = pc.binary_join(text.cast(pa.list_(pa.string())), ",")
            text = pc.binary_join_element_wise("[", inner, "]", "")
        columns[key] = pc.replace_substring(text, "-1", "0")
        if key == "spltps" and "protocol" in given:
            tcp = text.filter(pc.equal(given["protocol"].cast(pa.string()), "6"))
            if len(tcp) and not pc.any(pc.match_substring_regex(tcp, r"[\[ ,]0\b")).as_py():
                raise InputError(
                    f"{file}: the sizes in splt_ps include headers. Run NFStream with"
                    " accounting_mode=3, or train on its other columns with --method elm."
                )
    return columns
