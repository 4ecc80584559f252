"""Reads the server name, ALPN and JA4 from a TLS ClientHello, and the host from an HTTP request."""

import hashlib
import re
from functools import lru_cache

import numpy as np

from flowsift.capture.tls import (
    ALPN,
    SERVER_NAME,
    SIGNATURES,
    VERSIONS,
    extension_at,
    hello_fields,
    is_grease,
    join_records,
    starts_client_hello,
)
from flowsift.compute.kernels import (
    Record,
    be16,
    be32,
    constant,
    copy,
    kernel,
    lower,
    matches,
    wide,
)

NAME_BYTES, ALPN_BYTES, OUTLINE_BYTES = 255, 127, 1024
# The outline is what JA4 depends on: a transport letter, then big-endian words: the version, the
# counts of ciphers and extensions, and the ciphers, extensions and signature algorithms.
HELLO = np.dtype(
    [
        ("name", "u1", NAME_BYTES),
        ("alpn", "u1", ALPN_BYTES),
        ("outline", "u1", OUTLINE_BYTES),
        ("name_length", "i4"),
        ("alpn_length", "i4"),
        ("outline_length", "i4"),
    ],
    align=True,
)
_HOST, _HTTP = constant(b"\nhost:"), constant(b" http/1.")
_PROXY_V1, _PROXY_V2 = constant(b"proxy "), constant(b"\r\n\r\n\0\r\nquit\n")
_RDP_HEADER_BYTES = 64  # at most, before the TLS records of a datagram
_VERSIONS = {0x0304: "13", 0x0303: "12", 0x0302: "11", 0x0301: "10", 0x0300: "s3", 0x0002: "s2"}
_VERSIONS |= {0xFEFF: "d1", 0xFEFD: "d2", 0xFEFC: "d3"}
TLS, QUIC, DTLS = b"tqd"


@kernel
def _append(hello: Record, word: int) -> int:
    if is_grease(word) or hello.outline_length + 2 > OUTLINE_BYTES:
        return 0
    _put(hello, hello.outline_length, word)
    hello.outline_length += 2
    return 1


@kernel
def _put(hello: Record, at: int, word: int) -> None:
    hello.outline[at], hello.outline[at + 1] = word >> 8, word & 255


@kernel
def _printable(byte: int) -> int:
    return byte if 32 < byte < 127 else 63


@kernel
def _set_name(hello: Record, data: np.ndarray, at: int, end: int) -> None:
    hello.name_length = max(min(end - at, NAME_BYTES), 0)
    for step in range(hello.name_length):
        hello.name[step] = _printable(lower(data[at + step]))


@kernel
def read_client_hello(data: np.ndarray, at: int, end: int, transport: int, hello: Record) -> None:
    """Read the handshake message at `at`. One that is cut short gives what it can, but no JA4."""
    hello.name_length = hello.alpn_length = hello.outline_length = 0
    if at + 39 > end or data[at] != 1:
        return
    stated_end = at + 4 + (be32(data, at) & 0xFFFFFF)
    end, version = min(end, stated_end), be16(data, at + 4)
    _, _, suites, compression, at = hello_fields(data, at + 4, end, True, transport == DTLS)
    if compression >= end:
        return
    hello.outline[0], hello.outline_length = transport, 7
    ciphers = extensions = signatures = signatures_end = 0
    for place in range(suites + 2, compression - 1, 2):
        ciphers += _append(hello, be16(data, place))
    while at + 4 <= end:
        kind, body, at = extension_at(data, at)
        if at > end:
            break
        extensions += _append(hello, kind)
        if kind == SERVER_NAME and body + 5 <= at:
            _set_name(hello, data, body + 5, min(at, body + 5 + be16(data, body + 3)))
        elif kind == ALPN:
            _read_alpn(data, body + 2, at, hello)
        elif kind == SIGNATURES:
            signatures, signatures_end = body + 2, at
        elif kind == VERSIONS:
            version = 0
            for place in range(body + 1, at - 1, 2):
                offered = be16(data, place)
                newer = offered < version if transport == DTLS else offered > version
                if not is_grease(offered) and (newer or not version):
                    version = offered
    for place in range(signatures, signatures_end - 1, 2):
        _append(hello, be16(data, place))
    _put(hello, 1, version)
    _put(hello, 3, ciphers)
    _put(hello, 5, extensions)
    _sort_words(hello.outline, 7 + 2 * ciphers, extensions)  # browsers shuffle them
    if end < stated_end:
        hello.outline_length = 0


@kernel
def _sort_words(data: np.ndarray, at: int, count: int) -> None:
    for placed in range(1, count):
        here = at + 2 * placed
        while here > at and be16(data, here - 2) > be16(data, here):
            data[here - 2], data[here] = data[here], data[here - 2]
            data[here - 1], data[here + 1] = data[here + 1], data[here - 1]
            here -= 2


@kernel
def _read_alpn(data: np.ndarray, at: int, end: int, hello: Record) -> None:
    hello.alpn_length = 0
    while at < end:
        length = wide(data[at])
        if at + 1 + length > end or hello.alpn_length + 1 + length > ALPN_BYTES:
            return
        copy(hello.alpn, hello.alpn_length, data, at, 1 + length)
        hello.alpn_length += 1 + length
        at += 1 + length


@kernel
def read_http_host(data: np.ndarray, at: int, end: int, hello: Record) -> bool:
    """Whether an HTTP request starts at `at`. If so, its host becomes the name."""
    method = at
    while method < min(end, at + 16) and (65 <= data[method] <= 90 or data[method] == 45):
        method += 1
    if method < at + 3 or method == end or data[method] != 32:
        return False
    at = method + 1
    while at < end and data[at] > 32:
        at += 1
    if not matches(data, at, end, _HTTP):
        return False
    while at + 2 < end and not (data[at] == 10 and data[at + 1] <= 13):
        if data[at] == 10 and matches(data, at, end, _HOST):
            start = at + len(_HOST)
            while start < end and data[start] == 32:
                start += 1
            bracketed = start < end and data[start] == 91  # an IPv6 address
            stop = start = start + 1 if bracketed else start
            while stop < end and data[stop] > 32 and data[stop] != (93 if bracketed else 58):
                stop += 1
            if stop < end:
                _set_name(hello, data, start, stop)
            break
        at += 1
    return True


@kernel
def after_proxy_header(data: np.ndarray, at: int, end: int) -> int:
    """Load balancers open a connection with the client's address, in HAProxy's PROXY protocol."""
    if matches(data, at, end, _PROXY_V2) and at + 16 <= end:
        return min(at + 16 + be16(data, at + 14), end)
    if matches(data, at, end, _PROXY_V1):
        for place in range(at, end):
            if data[place] == 10:
                return place + 1
    return at


@kernel
def read_rdp_datagram(data: np.ndarray, at: int, end: int, hello: Record) -> None:
    """RDP runs TLS over UDP, behind headers of its own that vary in length."""
    for place in range(at, min(at + _RDP_HEADER_BYTES, end)):
        if not hello.name_length and starts_client_hello(data, place, end):
            read_client_hello(data, place + 5, end, TLS, hello)


@kernel
def read_opening(data: np.ndarray, at: int, end: int, hello: Record) -> int:
    """Read a stream from `at`: 2 if a ClientHello starts there, 1 if an HTTP request, else 0."""
    at = after_proxy_header(data, at, end)
    if starts_client_hello(data, at, end):
        read_client_hello(data, at, join_records(data, at, end), TLS, hello)
        return 2
    return 1 if not hello.name_length and read_http_host(data, at, end, hello) else 0


def alpn_text(wire: bytes) -> str:
    """The offered protocols, separated by commas."""
    names = []
    while wire:
        names.append(wire[1 : 1 + wire[0]])
        wire = wire[1 + wire[0] :]
    return re.sub(rb"[^!-~]", b"?", b",".join(names)).decode()


@lru_cache(maxsize=4096)
def ja4(outline: bytes, alpn: bytes) -> str:
    """FoxIO's JA4 fingerprint of a TLS client."""
    if not outline:
        return ""
    version, cipher_count, extension_count, *words = np.frombuffer(outline[1:], ">u2").tolist()
    ciphers, words = words[:cipher_count], words[cipher_count:]
    extensions, signatures = words[:extension_count], words[extension_count:]
    first = alpn[1 : 1 + alpn[0]] if alpn else b""
    ends = first[:1] + first[-1:]
    protocol = ends.decode() if ends.isalnum() else ends.hex()[::3] or "00"
    hashed = _hex([kind for kind in extensions if kind not in (SERVER_NAME, ALPN)])
    return (
        f"{chr(outline[0])}{_VERSIONS.get(version, '00')}"
        f"{'d' if SERVER_NAME in extensions else 'i'}"
        f"{min(cipher_count, 99):02}{min(extension_count, 99):02}{protocol}"
        f"_{_digest(_hex(sorted(ciphers)))}"
        f"_{_digest(f'{hashed}_{_hex(signatures)}' if signatures else hashed)}"
    )


def _hex(words: list[int]) -> str:
    return ",".join(f"{word:04x}" for word in words)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12] if text else "0" * 12
