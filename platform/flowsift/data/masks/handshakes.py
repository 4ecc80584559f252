"""Masks the random parts of TLS, DTLS and QUIC, which tell one connection from the next."""

from typing import Any

import numpy as np

from flowsift.capture.compiled import be16, be32, kernel, wide
from flowsift.capture.hello import is_grease
from flowsift.data.masks.names import hide_name
from flowsift.data.masks.spans import FORMAT_4, LEAKS, RANDOM, blank, has_all

_CHANGE_CIPHER, _HANDSHAKE = 20, 22
_CLIENT_HELLO, _SERVER_HELLO, _HELLO_VERIFY, _SERVER_KEY, _CLIENT_KEY = 1, 2, 3, 12, 16
_SERVER_NAME, _GROUPS, _VERSIONS, _KEY_SHARE, _ENCRYPTED_HELLO = 0, 10, 43, 51, 0xFE0D
_QUIC_2 = 0x6B3343CF


@kernel
def mask_tls(row: np.ndarray, at: int, end: int, masks: int) -> int:
    """Walk the TLS records from `at`. Returns where they end."""
    while at + 5 < end and 20 <= row[at] <= 24 and row[at + 1] == 3 and row[at + 2] <= 4:
        kind, body, at = row[at], at + 5, at + 5 + be16(row, at + 3)
        stop = min(at, end)
        while kind == _HANDSHAKE and body + 4 <= stop:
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
        is_plain = row[at] == _HANDSHAKE and be16(row, at + 3) == 0  # the first epoch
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
    if message == _CLIENT_HELLO or message == _SERVER_HELLO:
        _mask_hello(row, at, end, message == _CLIENT_HELLO, is_dtls, masks)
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
    at += 34
    for _ in range(2 if is_dtls and from_client else 1):  # the session id, and DTLS's cookie
        if at >= end:
            return
        start, at = at + 1, at + 1 + wide(row[at])
        if has_all(masks, RANDOM | FORMAT_4):
            blank(row, start, at, end)
    if from_client and at + 3 <= end:
        suites, at = at + 2, at + 2 + be16(row, at)
        _level_grease(row, suites, min(at, end), masks)
        at += 3 + (wide(row[at]) if at < end else -1)
    else:
        at += 5
    while at + 4 <= end:
        kind, body, at = be16(row, at), at + 4, at + 4 + be16(row, at + 2)
        _level_grease(row, body - 4, body - 2, masks)
        if kind == _SERVER_NAME:
            hide_name(row, body + 5, min(at, end), masks)
        elif masks & RANDOM and (kind == _ENCRYPTED_HELLO or kind == _KEY_SHARE):
            blank(row, body, at, end)
        elif kind == _GROUPS or kind == _VERSIONS:
            _level_grease(row, body + (kind & 1), min(at, end), masks)


@kernel
def _level_grease(row: np.ndarray, at: int, end: int, masks: int) -> None:
    for place in range(at, end - 1, 2):
        if masks & RANDOM and is_grease(be16(row, place)):
            row[place] = row[place + 1] = 0x0A
