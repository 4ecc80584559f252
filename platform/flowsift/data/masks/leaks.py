"""Masks addresses and times in payloads, which tell the recording and not the application."""

import string

import numpy as np

from flowsift.capture.endpoints import is_ipv4
from flowsift.capture.hello import after_proxy_header
from flowsift.compute.kernels import be16, be32, constant, kernel, matches, wide
from flowsift.data.masks.spans import LEAKS, blank, is_digit, is_letter, line_end

_DHCP_COOKIE, _STUN_COOKIE = 0x63825363, 0x2112A442
_DHCP_ADDRESS_OPTIONS = constant(bytes([3, 6, 28, 42, 44, 50, 54, 61, 97]))
_DHCP6_ADDRESS_OPTIONS = constant(bytes([1, 2, 3, 4, 5, 12, 22, 23, 25, 26, 27, 28, 31, 56, 79]))
_STUN_ADDRESS_ATTRIBUTES = np.array([1, 2, 4, 5, 0x0E, 0x12, 0x16, 0x20, 0x8020, 0x802B, 0x802C])
_PROXY_TEXT_KEPT, _PROXY_BINARY_KEPT = 10, 16  # the bytes of a PROXY header before its addresses
# For a hex digit, the least byte that is not ASCII; for any other byte, 0.
_HEX = constant(bytes(128 * (chr(byte) in string.hexdigits) for byte in range(256)))
# In shapes, 9 is a digit, f a hex digit and a any letter.
_CLOCK, _HTTP_DATE = constant(b"99:99:99"), constant(b"aaa, 99?aaa?99")
_ISO_DATE, _MAC = constant(b"9999-99-99"), constant(b"ff?ff?ff?ff?ff?ff")
_CISCO_MAC, _UNDERSCORED_MAC = constant(b"ffff.ffff.ffff"), constant(b"ff_ff_ff_ff_ff_ff")
_ESCAPED_MAC = constant(b"ff%3aff%3aff%3aff%3aff%3aff")
_FTP_PORT, _FTP_EPRT = constant(b"port "), constant(b"eprt ")
_FTP_PASSIVE, _FTP_EXTENDED_PASSIVE = constant(b"227 "), constant(b"229 ")


@kernel
def mask_proxy_header(row: np.ndarray, at: int, end: int, masks: int) -> int:
    """Returns where the payload proper starts."""
    start = after_proxy_header(row, at, end)
    if masks & LEAKS:
        blank(row, at + (_PROXY_BINARY_KEPT if row[at] == 13 else _PROXY_TEXT_KEPT), start, end)
    return start


@kernel
def mask_datagram(row: np.ndarray, at: int, end: int) -> None:
    """The binary addresses and times of DHCP, NTP and STUN."""
    if end - at >= 44 and 1 <= row[at] <= 2 and be16(row, at + 1) == 0x0106 and row[at + 3] < 16:
        blank(row, at + 4, at + 8, end)  # the transaction id, often made from the address
        blank(row, at + 12, at + 44, end)
        place = at + 240 if at + 240 <= end and be32(row, at + 236) == _DHCP_COOKIE else end
        while place + 2 <= end and row[place] != 255:
            after = place + 2 + wide(row[place + 1]) if row[place] else place + 1
            if _is_in(row[place], _DHCP_ADDRESS_OPTIONS):
                blank(row, place + 2, after, end)
            place = after
    elif end - at >= 20 and be32(row, at + 4) == _STUN_COOKIE:
        while at + 20 <= end and be32(row, at + 4) == _STUN_COOKIE:
            place, at = at + 20, at + 20 + be16(row, at + 2)
            while place + 4 <= min(at, end):
                after = place + 4 + (be16(row, place + 2) + 3 & ~3)
                if _is_in(be16(row, place), _STUN_ADDRESS_ATTRIBUTES):
                    blank(row, place + 6, after, end)
                place = after
    elif (end - at) % 48 == 0 or end == len(row):
        while at + 16 <= end and _is_ntp(row, at):
            blank(row, at + 12, at + 48, end)
            at += 48


@kernel
def mask_dhcp6(row: np.ndarray, at: int, end: int) -> None:
    """The transaction id, the two ends' ids (made from MAC addresses) and all addresses."""
    if end - at < 12 or not 1 <= row[at] <= 13:
        return
    if row[at] >= 12:  # a relay's message: two addresses, then options that wrap the client's
        if end - at > 38 and row[at + 1] <= 32 and 0 < be16(row, at + 34) < 150 and row[at + 18]:
            blank(row, at + 2, end, end)
        return
    place, has_id = at + 4, False
    while place + 6 <= end and 0 < be16(row, place) < 150:
        has_id |= be16(row, place) <= 2 and 1 <= be16(row, place + 4) <= 4
        place += 4 + be16(row, place + 2)
    if has_id and place + 6 > end:
        blank(row, at + 1, at + 4, end)
        place = at + 4
        while place + 4 <= end:
            option, place = place, place + 4 + be16(row, place + 2)
            if _is_in(be16(row, option), _DHCP6_ADDRESS_OPTIONS):
                blank(row, option + 4, place, end)


@kernel
def _mask_ftp_addresses(row: np.ndarray, at: int, end: int) -> None:
    """The address and port of a data connection, if the line at `at` gives them."""
    if matches(row, at, end, _FTP_PORT) or matches(row, at, end, _FTP_EPRT):
        at += 5
    elif matches(row, at, end, _FTP_PASSIVE) or matches(row, at, end, _FTP_EXTENDED_PASSIVE):
        at += 4
        while at < end and row[at] >= 32 and not is_digit(row[at]):
            at += 1
    else:
        return
    blank(row, at, line_end(row, at, end), end)


@kernel
def mask_rare_spellings(row: np.ndarray, end: int, separators: np.ndarray) -> None:
    """FTP's addresses, and MAC addresses written without colons or dashes."""
    _mask_ftp_addresses(row, wide(0), end)
    for at in separators:
        byte = row[at]
        if byte == 10:
            _mask_ftp_addresses(row, at + 1, end)
        elif byte == 46 or byte == 95 or byte == 37:
            shape = _CISCO_MAC if byte == 46 else _UNDERSCORED_MAC if byte == 95 else _ESCAPED_MAC
            start = at - (4 if byte == 46 else 2)
            if _has_shape(row, start, end, shape):
                blank(row, start, start + len(shape), end)


@kernel
def mask_text(row: np.ndarray, end: int) -> None:
    """Addresses, dates and times as text."""
    at = _next_candidate(row, wide(0), end - 6)
    while at + 6 < end:
        start, stop, run, digits, colons = at, 0, at, 0, 0
        while run < end and (_is_hex(row[run]) or row[run] == 58):
            digits += is_digit(row[run])
            colons += row[run] == 58
            run += 1
        length = run - at
        if not digits:  # as in most words
            stop = 0
        elif _has_shape(row, at - 5, end, _HTTP_DATE):
            start, stop = at - 5, at + (11 if at + 10 < end and is_digit(row[at + 10]) else 9)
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
            while start > at and is_digit(row[start - 1]):
                start -= 1
            stop = _dotted_quad_end(row, start, end)
        blank(row, start, stop, end)
        at = _next_candidate(row, max(run, stop), end - 6)


@kernel
def mask_own_addresses(row: np.ndarray, end: int, addresses: np.ndarray) -> None:
    """The session's own IP addresses, wherever its payload repeats them in binary."""
    for side in range(2):
        address = addresses[side][12:] if is_ipv4(addresses[side]) else addresses[side][0:]
        if 0 < address[0] < 255:
            _mask_copies(row, end, address)


@kernel
def mask_own_macs(row: np.ndarray, end: int, macs: np.ndarray) -> None:
    """The two ends' MAC addresses in binary, and their last halves, as IPv6 addresses hold."""
    for side in range(2):
        mac = macs[side]
        if not mac[0] & 1 and (mac[3] | mac[4] | mac[5]):  # neither multicast nor absent
            _mask_copies(row, end, mac)
            if mac[3] and mac[4]:  # or it is a small number, which means many things
                _mask_copies(row, end, mac[3:])


@kernel
def _mask_copies(row: np.ndarray, end: int, wanted: np.ndarray) -> None:
    last, length, count = wanted[-1], len(wanted), 0
    for at in range(length - 1, end):  # vectorised, and nearly always finds nothing
        count += (row[np.uint64(at)] == last) & (row[np.uint64(at - 1)] == wanted[length - 2])
    for at in range(end - length + 1 if count else 0):
        same = 0
        while same < length and row[at + same] == wanted[same]:
            same += 1
        if same == length:
            blank(row, at, at + length, end)


@kernel
def _is_in(value: int, values: np.ndarray) -> bool:
    found = False
    for candidate in values:
        found |= candidate == value
    return found


@kernel
def _is_ntp(row: np.ndarray, at: int) -> bool:
    version, mode, precision = row[at] >> 3 & 7, row[at] & 7, row[at + 3]
    plausible = row[at + 1] <= 16 and row[at + 2] <= 17 and (precision == 0 or precision >= 0xE0)
    return plausible and 1 <= version <= 4 and 1 <= mode <= 5 and row[at + 4] == 0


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
            fits = is_digit(byte)
        elif want == 102:
            fits = _is_hex(byte)
        elif want == 97:
            fits = is_letter(byte)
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
        while at < end and is_digit(row[at]):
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
