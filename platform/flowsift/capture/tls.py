"""Finds the records of TLS and the fields of a hello, for all who read, mask or explain one."""

from typing import Any

import numpy as np

from flowsift.compute.kernels import be16, kernel, wide

HANDSHAKE, CLIENT_HELLO, SERVER_HELLO = 22, 1, 2
SERVER_NAME, GROUPS, SIGNATURES, ALPN, VERSIONS, KEY_SHARE = 0, 10, 13, 16, 43, 51
HELLO_BODY = 9  # from the start of its record, past that header and the message's own


@kernel
def hello_fields(
    data: np.ndarray, body: int, end: int, from_client: Any, is_dtls: Any
) -> tuple[int, int, int, int, int]:
    """Where a hello's session id, cookie, cipher suites, compression and first extension start.

    A field that is absent starts where the next does, and one that is cut off at or after `end`.
    """
    session_id = body + 34  # past the version and the random
    cookie = _after(data, session_id, end, wide(1))
    if not from_client:
        return session_id, cookie, cookie, cookie + 2, cookie + 5
    suites = _after(data, cookie, end, wide(1)) if is_dtls else cookie
    compression = _after(data, suites, end, wide(2))
    return session_id, cookie, suites, compression, _after(data, compression, end, wide(1)) + 2


@kernel
def extension_at(data: np.ndarray, at: int) -> tuple[int, int, int]:
    """Its type, and where its body starts and ends."""
    return be16(data, at), at + 4, at + 4 + be16(data, at + 2)


@kernel
def record_end(data: np.ndarray, at: int) -> int:
    return at + 5 + be16(data, at + 3)


@kernel
def _after(data: np.ndarray, at: int, end: int, width: int) -> int:
    """The end of a field that opens with its length, in `width` bytes."""
    if at + width > end:
        return at + width
    return at + width + (wide(data[at]) if width == 1 else be16(data, at))


@kernel
def starts_client_hello(data: np.ndarray, at: int, end: int) -> bool:
    return at + 6 <= end and be16(data, at) == 0x1603 and data[at + 2] <= 4 and data[at + 5] == 1


@kernel
def join_records(data: np.ndarray, at: int, end: int) -> int:
    """Strip the headers from consecutive handshake records, in place. Returns their new end."""
    to = at
    while at + 5 < end and be16(data, at) == 0x1603:
        count = min(be16(data, at + 3), end - at - 5)
        for step in range(count):
            data[to + step] = data[at + 5 + step]
        to, at = to + count, at + 5 + count
    return to


@kernel
def is_grease(value: int) -> bool:
    return value & 0x0F0F == 0x0A0A and value >> 8 == value & 255
