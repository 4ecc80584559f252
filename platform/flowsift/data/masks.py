"""Blanks the payload bytes that a model should not learn from. Lengths and positions stay."""

import string

import numpy as np

from flowsift.capture.compiled import be16, be32, constant, kernel, lower, wide
from flowsift.capture.endpoints import is_ipv4
from flowsift.capture.hello import after_proxy_header, is_grease

LEAKS, RANDOM, NAME = 1, 2, 4  # what to mask, as bits

_DHCP_COOKIE, _STUN_COOKIE = 0x63825363, 0x2112A442
_DHCP_ADDRESS_OPTIONS = constant(bytes([3, 6, 28, 42, 44, 50, 54, 61, 97]))
_STUN_ADDRESS_ATTRIBUTES = np.array([1, 2, 4, 5, 0x0E, 0x12, 0x16, 0x20, 0x8020, 0x802B, 0x802C])
# Session ids and tickets stay: unlike these, a client presents them again.
_KEY_SHARE, _ENCRYPTED_HELLO = 51, 0xFE0D
_PROXY_TEXT_KEPT, _PROXY_BINARY_KEPT = 10, 16  # the bytes of a PROXY header before its addresses
# For a hex digit, the least byte that is not ASCII; for any other byte, 0.
_HEX = constant(bytes(128 * (chr(byte) in string.hexdigits) for byte in range(256)))
_HOST = constant(b"\nhost:")
# In shapes, 9 is a digit, f a hex digit and a any letter.
_CLOCK, _HTTP_DATE = constant(b"99:99:99"), constant(b"aaa, 99?aaa?99")
_ISO_DATE, _MAC = constant(b"9999-99-99"), constant(b"ff?ff?ff?ff?ff?ff")


@kernel
def mask_rows(
    rows: np.ndarray,
    lengths: np.ndarray,
    packet_sizes: np.ndarray,
    addresses: np.ndarray,
    names: np.ndarray,
    what: int,
) -> None:
    """Mask each row in place. `packet_sizes` say where its packets start, if that is known."""
    for number in range(len(rows)):
        row, end = rows[number], wide(lengths[number])
        at, place, done = 0, 0, 0
        while at < end:
            size = abs(packet_sizes[number, place]) if place < packet_sizes.shape[1] else 0
            stop = min(at + size, end) if size else end
            if at >= done:
                start = _mask_proxy_header(row, at, end, what)
                done = _mask_tls(row, start, end, what)
                if done == start and what & LEAKS:
                    _mask_datagram(row, start, stop)
            at, place = stop, place + 1
        if what & LEAKS:
            _mask_text(row, end)
            _mask_addresses(row, end, addresses[number])
        if what & NAME:
            _mask_name(row, end, names[number])


@kernel
def _blank(row: np.ndarray, at: int, stop: int, end: int) -> None:
    for place in range(at, min(stop, end)):
        row[np.uint64(place)] = 0


@kernel
def _is_in(value: int, values: np.ndarray) -> bool:
    found = False
    for candidate in values:
        found |= candidate == value
    return found


@kernel
def _mask_proxy_header(row: np.ndarray, at: int, end: int, what: int) -> int:
    """Returns where the payload proper starts."""
    start = after_proxy_header(row, at, end)
    if what & LEAKS:
        _blank(row, at + (_PROXY_BINARY_KEPT if row[at] == 13 else _PROXY_TEXT_KEPT), start, end)
    return start


@kernel
def _mask_tls(row: np.ndarray, at: int, end: int, what: int) -> int:
    """Walk the TLS records from `at`. Returns where they end."""
    while at + 5 < end and 20 <= row[at] <= 24 and row[at + 1] == 3 and row[at + 2] <= 4:
        kind, body, at = row[at], at + 5, at + 5 + be16(row, at + 3)
        stop = min(at, end)
        while kind == 22 and body + 4 <= stop:
            message, after = row[body], body + 4 + (be32(row, body) & 0xFFFFFF)
            if after > at + 0xFFFF or message > 24:  # encrypted
                break
            if message == 1 or message == 2:
                _mask_hello(row, body, min(after, stop), what)
            elif what & RANDOM and (message == 12 or message == 16):
                _blank(row, body + 8, after, stop)  # a key exchange
            body = after
        if what & RANDOM and kind != 20:
            _blank(row, body, stop, end)
    return at


@kernel
def _mask_hello(row: np.ndarray, at: int, end: int, what: int) -> None:
    from_client = row[at] == 1
    if what & (LEAKS | RANDOM):  # before TLS 1.3 the random opens with the time
        _blank(row, at + 6, at + (38 if what & RANDOM else 10), end)
    if at + 39 > end:
        return
    after_id = at + 39 + wide(row[at + 38])
    at = after_id + 3
    if from_client and at <= end:
        at = after_id + 2 + be16(row, after_id)
        _level_grease(row, after_id + 2, min(at, end), what)
        at += 1 + wide(row[at]) if at < end else 0
    at += 2
    while at + 4 <= end:
        kind, body, at = be16(row, at), at + 4, at + 4 + be16(row, at + 2)
        _level_grease(row, body - 4, body - 2, what)
        if kind == 0 and what & NAME:
            _blank(row, body + 5, at, end)
        elif what & RANDOM and (kind == _ENCRYPTED_HELLO or kind == _KEY_SHARE):
            _blank(row, body, at, end)
        elif kind == 10 or kind == 43:  # groups and versions
            _level_grease(row, body + (kind & 1), min(at, end), what)


@kernel
def _level_grease(row: np.ndarray, at: int, end: int, what: int) -> None:
    for place in range(at, end - 1, 2):
        if what & RANDOM and is_grease(be16(row, place)):
            row[place] = row[place + 1] = 0x0A


@kernel
def _mask_datagram(row: np.ndarray, at: int, end: int) -> None:
    """The binary addresses and times of DHCP, NTP and STUN."""
    if end - at >= 44 and 1 <= row[at] <= 2 and be16(row, at + 1) == 0x0106 and row[at + 3] < 16:
        _blank(row, at + 4, at + 8, end)  # the transaction id, often made from the address
        _blank(row, at + 12, at + 44, end)
        place = at + 240 if at + 240 <= end and be32(row, at + 236) == _DHCP_COOKIE else end
        while place + 2 <= end and row[place] != 255:
            after = place + 2 + wide(row[place + 1]) if row[place] else place + 1
            if _is_in(row[place], _DHCP_ADDRESS_OPTIONS):
                _blank(row, place + 2, after, end)
            place = after
    elif end - at >= 20 and be32(row, at + 4) == _STUN_COOKIE:
        while at + 20 <= end and be32(row, at + 4) == _STUN_COOKIE:
            place, at = at + 20, at + 20 + be16(row, at + 2)
            while place + 4 <= min(at, end):
                after = place + 4 + (be16(row, place + 2) + 3 & ~3)
                if _is_in(be16(row, place), _STUN_ADDRESS_ATTRIBUTES):
                    _blank(row, place + 6, after, end)
                place = after
    elif (end - at) % 48 == 0 or end == len(row):
        while at + 16 <= end and _is_ntp(row, at):
            _blank(row, at + 12, at + 48, end)
            at += 48


@kernel
def _is_ntp(row: np.ndarray, at: int) -> bool:
    version, mode, precision = row[at] >> 3 & 7, row[at] & 7, row[at + 3]
    plausible = row[at + 1] <= 16 and row[at + 2] <= 17 and (precision == 0 or precision >= 0xE0)
    return plausible and 1 <= version <= 4 and 1 <= mode <= 5 and row[at + 4] == 0


@kernel
def _is_digit(byte: int) -> bool:
    return 48 <= byte <= 57


@kernel
def _is_letter(byte: int) -> bool:
    return 97 <= byte | 32 <= 122


@kernel
def _is_hex(byte: int) -> bool:
    return _HEX[byte] != 0


@kernel
def _has_shape(row: np.ndarray, at: int, end: int, shape: np.ndarray) -> bool:
    if at < 0 or at + len(shape) > end:
        return False
    for step in range(len(shape)):
        byte, want = row[at + step], shape[step]
        if want == 57:
            fits = _is_digit(byte)
        elif want == 102:
            fits = _is_hex(byte)
        elif want == 97:
            fits = _is_letter(byte)
        else:  # ? is a space, colon or dash
            fits = byte == want or (want == 63 and (byte == 32 or byte == 58 or byte == 45))
        if not fits:
            return False
    return True


@kernel
def _dotted_quad_end(row: np.ndarray, at: int, end: int) -> int:
    """Where the IPv4 address at `at` ends, or 0. One that the row cuts short counts too."""
    for part in range(4):
        start = at
        while at < end and _is_digit(row[at]):
            at += 1
        if at == end and part:
            return at
        if not 1 <= at - start <= 3 or (part < 3 and (at == end or row[at] != 46)):
            return 0
        at += 1
    return at - 1


@kernel
def _next_candidate(row: np.ndarray, at: int, stop: int) -> int:
    """The next hex digit that opens four bytes of text. Few bytes of ciphertext do."""
    rest = row[at : stop + 3]
    for step in range(len(rest) - 3):
        if (rest[step] | rest[step + 1] | rest[step + 2] | rest[step + 3]) < _HEX[rest[step]]:
            return at + step
    return max(at, stop)


@kernel
def _mask_text(row: np.ndarray, end: int) -> None:
    """Addresses, dates and times as text."""
    at = _next_candidate(row, 0, end - 6)
    while at + 6 < end:
        start, stop, run, digits, colons = at, 0, at, 0, 0
        while run < end and (_is_hex(row[run]) or row[run] == 58):
            digits += _is_digit(row[run])
            colons += row[run] == 58
            run += 1
        length = run - at
        if not digits:  # as in most words
            stop = 0
        elif _has_shape(row, at - 5, end, _HTTP_DATE):
            start, stop = at - 5, at + (11 if at + 10 < end and _is_digit(row[at + 10]) else 9)
        elif _has_shape(row, at, end, _ISO_DATE):
            stop = at + 10
        elif _has_shape(row, at, end, _MAC):
            stop = at + len(_MAC)
        elif _has_shape(row, at, end, _CLOCK) or length >= 12 or colons >= 3:
            stop = run  # a time, an IPv6 address, or an id that may hold a MAC address
        elif digits == length == 10 and row[at] == 49:
            stop = run  # seconds since 1970
        elif run < end and row[run] == 46:
            start = run
            while start > at and _is_digit(row[start - 1]):
                start -= 1
            stop = _dotted_quad_end(row, start, end)
        _blank(row, start, stop, end)
        at = _next_candidate(row, max(run, stop), end - 6)


@kernel
def _mask_addresses(row: np.ndarray, end: int, addresses: np.ndarray) -> None:
    """The session's own addresses, wherever its payload repeats them in binary."""
    for side in range(2):
        address = addresses[side]
        start = 12 if is_ipv4(address) else 0
        first, length = address[start], 16 - start
        if first == 0 or first == 255:
            continue
        for at in range(end - length + 1):
            if row[np.uint64(at)] == first:
                same = 1
                while same < length and row[at + same] == address[start + same]:
                    same += 1
                if same == length:
                    _blank(row, at, at + length, end)


@kernel
def _is_host_byte(byte: int) -> bool:
    return _is_letter(byte) or _is_digit(byte) or byte == 45 or byte == 46 or byte == 42


@kernel
def _mask_name(row: np.ndarray, end: int, name: np.ndarray) -> None:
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
        if same == len(_HOST):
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
        _blank(row, start, stop, end)
