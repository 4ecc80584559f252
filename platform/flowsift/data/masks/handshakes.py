"""Masks the random parts of TLS, DTLS and QUIC, which tell one connection from the next."""

from typing import Any

import numpy as np

from flowsift.capture.tls import (
    CLIENT_HELLO,
    GROUPS,
    HANDSHAKE,
    KEY_SHARE,
    SERVER_HELLO,
    SERVER_NAME,
    VERSIONS,
    extension_at,
    hello_fields,
    is_grease,
    record_end,
)
from flowsift.compute.kernels import be16, be32, kernel, wide
from flowsift.data.masks.names import hide_name
from flowsift.data.masks.spans import FORMAT_4, LEAKS, RANDOM, blank, has_all

_CHANGE_CIPHER, _HELLO_VERIFY, _SERVER_KEY, _CLIENT_KEY, _ENCRYPTED_HELLO = 20, 3, 12, 16, 0xFE0D
_QUIC_2 = 0x6B3343CF


@kernel
def mask_tls(row: np.ndarray, at: int, end: int, masks: int) -> int:
    """Walk the TLS records from `at`. Returns where they end."""
    while at + 5 < end and 20 <= row[at] <= 24 and row[at + 1] == 3 and row[at + 2] <= 4:
        kind, body, at = row[at], at + 5, record_end(row, at)
        stop = min(at, end)
        while kind == HANDSHAKE and body + 4 <= stop:
            message, after = row[body], body + 4 + (be32(row, body) & 0xFFFFFF)
            if after > at + 0xFFFF or message > 24:  # encrypted
                break
            _mask_message(row, message, body + 4, min(after, stop), np.bool_(False), masks)
            body = after
        if masks & RANDOM and kind != _CHANGE_CIPHER:
            blank(row, body, stop, end)
    return at


@kernel
def mask_dtls(row: np.ndarray, at: int, end: int, masks: int) -> int:
    """Walk the DTLS records from `at`. Returns where they end."""
    while at + 13 < end and 20 <= row[at] <= 25 and row[at + 1] == 254 and row[at + 2] >= 252:
        is_plain = row[at] == HANDSHAKE and be16(row, at + 3) == 0  # the first epoch
        body, at = at + 13, at + 13 + be16(row, at + 11)
        stop = min(at, end)
        while is_plain and body + 12 <= stop and be32(row, body + 5) & 0xFFFFFF == 0:
            after = body + 12 + (be32(row, body + 8) & 0xFFFFFF)
            _mask_message(row, row[body], body + 12, min(after, stop), np.bool_(True), masks)
            body = after
        if masks & RANDOM:  # ciphertext, or a later fragment of a message
            blank(row, body, stop, end)
    return at


@kernel
def starts_quic(row: np.ndarray, at: int, end: int) -> bool:
    """Whether a long header is at `at`: version 1 or 2, a draft, Meta's, or Google's 50."""
    if at + 7 > end or row[at] < 0x80:
        return False
    version = be32(row, at + 1)
    family = version >> 8
    is_known = version == 1 or version == _QUIC_2 or family == 0xFF0000 or family == 0xFACEB0
    return (is_known or family == 0x513035 or family == 0x543035) and row[at + 5] <= 20


@kernel
def mask_quic(row: np.ndarray, at: int, end: int) -> None:
    """Keep a packet's type, version and the lengths of its connection ids."""
    if not starts_quic(row, at, end):
        row[at] &= 0xC0
        blank(row, at + 1, end, end)
        return
    row[at] &= 0xF0
    source_id = at + 6 + wide(row[at + 5])
    blank(row, at + 6, source_id, end)
    blank(row, source_id + 1, end, end)


@kernel
def _mask_message(
    row: np.ndarray, message: int, at: int, end: int, is_dtls: Any, masks: int
) -> None:
    if message == CLIENT_HELLO or message == SERVER_HELLO:
        _mask_hello(row, at, end, message == CLIENT_HELLO, is_dtls, masks)
    elif masks & RANDOM and (message == _SERVER_KEY or message == _CLIENT_KEY):
        blank(row, at + (1 if is_dtls and message == _CLIENT_KEY else 4), end, end)
    elif masks & RANDOM and is_dtls and message == _HELLO_VERIFY:
        blank(row, at + 3, end, end)


@kernel
def _mask_hello(
    row: np.ndarray, at: int, end: int, from_client: bool, is_dtls: bool, masks: int
) -> None:
    if masks & (LEAKS | RANDOM):  # before TLS 1.3 the random opens with the time
        blank(row, at + 2, at + (34 if masks & RANDOM else 6), end)
    session_id, cookie, suites, compression, at = hello_fields(row, at, end, from_client, is_dtls)
    if has_all(masks, RANDOM | FORMAT_4):
        blank(row, session_id + 1, cookie, end)
        blank(row, cookie + 1, suites, end)
    _level_grease(row, suites + 2, min(compression, end), masks)
    while at + 4 <= end:
        kind, body, at = extension_at(row, at)
        _level_grease(row, body - 4, body - 2, masks)
        if kind == SERVER_NAME:
            hide_name(row, body + 5, min(at, end), masks)
        elif masks & RANDOM and (kind == _ENCRYPTED_HELLO or kind == KEY_SHARE):
            blank(row, body, at, end)
        elif kind == GROUPS or kind == VERSIONS:
            _level_grease(row, body + (kind & 1), min(at, end), masks)


@kernel
def _level_grease(row: np.ndarray, at: int, end: int, masks: int) -> None:
    for place in range(at, end - 1, 2):
        if masks & RANDOM and is_grease(be16(row, place)):
            row[place] = row[place + 1] = 0x0A
