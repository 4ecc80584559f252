"""Hides host names in payloads, so that no model can spell one out."""

from typing import Any

import numpy as np

from flowsift.compute.kernels import constant, kernel, lower, matches, mix
from flowsift.data.masks.spans import FORMAT_4, NAME, blank, is_digit, is_letter

_HOST = constant(b"\nhost:")
_DOT, _SLASH = b"./"
_LONGEST_TOP_LABEL = 12


@kernel
def domain_start(row: np.ndarray, start: int, stop: int) -> int:
    """Where a name's last two labels begin, or its last three if it ends like `.co.uk`."""
    at, labels = stop, 2
    while at > start:
        at -= 1
        if row[at] == _DOT:
            labels -= 1
            if not labels and stop - at <= 7 and row[stop - 3] == _DOT:
                labels = 1
            elif not labels:
                return at + 1
    return start


@kernel
def name_hash(row: np.ndarray, start: int, stop: int) -> Any:
    state = 1
    for at in range(start, stop):
        state = mix(state, lower(row[at]))
    return state


@kernel
def hide_name(row: np.ndarray, start: int, stop: int, masks: int) -> None:
    """Blank a name. Unless names are masked, hashes of it and of its domain take its place."""
    if masks & NAME:
        blank(row, start, stop, stop)
    elif masks & FORMAT_4 and start < stop and row[start] < 128:  # or it is hidden already
        whole = name_hash(row, start, stop)
        domain = name_hash(row, domain_start(row, start, stop), stop)
        blank(row, start, stop, stop)
        for step in range(min(4, stop - start)):
            row[stop - 1 - step] = domain >> 8 * (7 - step) & 255 | 128
        for step in range(min(4, stop - start)):
            row[start + step] = whole >> 8 * (7 - step) & 255 | 128


@kernel
def mask_host_names(row: np.ndarray, end: int, separators: np.ndarray, masks: int) -> None:
    """Host headers, and all that is shaped like a host name, as text or as DNS writes it."""
    for at in separators:
        if at + 2 >= end:
            break
        if row[at] == _DOT:
            _mask_dotted_name(row, at, end, masks)
        elif 2 <= row[at] <= _LONGEST_TOP_LABEL and is_letter(row[at + 1]):
            _mask_labels(row, at, end, masks)
            if matches(row, at, end, _HOST):
                _mask_host_header(row, at + len(_HOST), end, masks)


@kernel
def _mask_host_header(row: np.ndarray, start: int, end: int, masks: int) -> None:
    start += start < end and row[start] == 32
    stop, has_letter = start, False
    while stop < end and _is_host_byte(row[stop]):
        has_letter |= is_letter(row[stop])
        stop += 1
    if has_letter:  # or it is an address, which has a mask of its own
        hide_name(row, start, stop, masks)


@kernel
def mask_own_domain(row: np.ndarray, end: int, name: np.ndarray, masks: int) -> None:
    """Host headers, and every host name in the server's domain (certificates, links, referrers)."""
    length = 0
    while length < len(name) and name[length]:
        length += 1
    domain, dots = length, 0
    while domain and dots < 2:
        domain -= 1
        dots += name[domain] == 46
    domain += dots == 2
    for at in range(end):
        same = 0
        while same < len(_HOST) and at + same < end and lower(row[at + same]) == _HOST[same]:
            same += 1
        start = stop = at + same
        if same == len(_HOST) and masks & NAME:
            while stop < end and row[stop] >= 32:
                stop += 1
        elif length - domain >= 4:
            same = 0
            while (
                domain + same < length
                and at + same < end
                and lower(row[at + same]) == name[domain + same]
            ):
                same += 1
            if domain + same < length and (at + same < end or same < 3):
                continue
            start, stop = at, at + same
            while start and _is_host_byte(row[start - 1]):
                start -= 1
        hide_name(row, start, stop, masks)


@kernel
def _is_host_byte(byte: int) -> bool:
    return is_letter(byte) or is_digit(byte) or byte == 45 or byte == 46 or byte == 42


@kernel
def _mask_dotted_name(row: np.ndarray, dot: int, end: int, masks: int) -> None:
    if not (is_letter(row[dot + 1]) and is_letter(row[dot + 2]) and _is_host_byte(row[dot - 1])):
        return
    start = stop = dot
    while start and _is_host_byte(row[start - 1]):
        start -= 1
    while stop < end and _is_host_byte(row[stop]):
        stop += 1
    is_file = start > 1 and row[start - 1] == _SLASH and row[start - 2] != _SLASH
    if not is_file or (stop < end and row[stop] == _SLASH):
        hide_name(row, start, stop, masks)


@kernel
def _mask_labels(row: np.ndarray, last: int, end: int, masks: int) -> None:
    """A name whose labels each follow their length, given where the last of them may begin."""
    stop = last + 1 + row[last]
    # A name ends with a zero, or points to its rest early in the message.
    if stop >= end or (row[stop] and row[stop] >> 3 != 0xC0 >> 3):
        return
    for at in range(last + 1, stop):
        if not _is_host_byte(row[at]):
            return
    first = last
    for at in range(last - 1, -1, -1):
        if row[at] == first - at - 1 > 0:
            first = at
        elif not _is_host_byte(row[at]) and row[at] != 95:
            break
    if first < last or (row[stop] and stop - last > 4):
        hide_name(row, first + 1, stop, masks)
