"""Cuts a payload into parts and names them in its protocol's terms."""

import re
from collections.abc import Iterator

Field = tuple[int, int, str]
_WINDOW = 32
_RECORDS = {20: "ChangeCipherSpec", 21: "alert", 22: "handshake", 23: "application data"}
_MESSAGES = {
    1: "ClientHello",
    2: "ServerHello",
    4: "session ticket",
    11: "certificate",
    12: "server key exchange",
    16: "client key exchange",
}
_EXTENSIONS = {
    0: "server name",
    10: "supported groups",
    13: "signature algorithms",
    16: "ALPN",
    21: "padding",
    35: "session ticket",
    41: "pre-shared key",
    43: "supported versions",
    51: "key share",
}
_OPENINGS = {
    rb"SSH-": "SSH",
    rb"[\x01\x02]\x01\x06": "DHCP",
    rb"....\x21\x12\xa4\x42": "STUN",
    rb"\x13BitTorrent|d1:[aeqr]": "BitTorrent",
    rb"[\xc0-\xff]\x00\x00\x00\x01": "QUIC",
}


def fields(payload: bytes) -> list[Field]:
    """Start, end and name of parts that cover the payload."""
    named = _tls(payload) if re.match(rb"[\x14-\x17]\x03", payload) else _lines(payload)
    protocol = next(
        (
            f"{name} "
            for opening, name in _OPENINGS.items()
            if re.match(opening, payload, re.DOTALL)
        ),
        "",
    )
    parts, at = [], 0
    for start, end, name in [*named, (len(payload), len(payload), "")]:
        start, end = min(max(start, at), len(payload)), min(end, len(payload))
        for low in range(at, start, _WINDOW):
            high = min(low + _WINDOW, start)
            parts.append((low, high, f"{protocol}bytes {low}-{high - 1}"))
        if start < end:
            parts.append((start, end, f"{name} (bytes {start}-{end - 1})"))
        at = max(start, end)
    return parts


def _number(data: bytes, at: int, width: int) -> int:
    return int.from_bytes(data[at : at + width])


def _tls(data: bytes) -> Iterator[Field]:
    at = 0
    while at + 5 < len(data) and data[at] in _RECORDS and data[at + 1] == 3:
        end, message = at + 5 + _number(data, at + 3, 2), data[at + 5] if data[at] == 22 else 0
        title = f"TLS {_MESSAGES.get(message, _RECORDS[data[at]])}"
        if message == 1:
            yield from _client_hello(data, at, min(end, len(data)))
        else:
            yield at, end, title
        at = end


def _client_hello(data: bytes, at: int, end: int) -> Iterator[Field]:
    ciphers = at + 44 + _number(data, at + 43, 1)
    compression = ciphers + 2 + _number(data, ciphers, 2)
    yield at, at + 43, "TLS ClientHello version and length"
    yield at + 43, ciphers, "TLS session id"
    at = compression + 3 + _number(data, compression, 1)
    yield ciphers, at, "TLS cipher suites"
    while at + 4 <= end:
        kind, after = _number(data, at, 2), at + 4 + _number(data, at + 2, 2)
        yield at, after, f"TLS {_EXTENSIONS.get(kind, f'type {kind}')} extension"
        at = after


def _lines(data: bytes) -> Iterator[Field]:
    is_http = re.match(rb"HTTP/|[A-Z-]+ \S+ HTTP/", data)
    for line in re.finditer(
        rb"[A-Za-z0-9][ -~\0]{3,}\r\n" if is_http else rb"[A-Za-z0-9][ -~]{3,}\r?\n", data
    ):
        text = line[0].replace(b"\0", b"_").decode().strip()
        header = re.match(r"[\w-]+(?=:)", text)
        yield (
            line.start(),
            line.end(),
            f"HTTP {header[0]} header"
            if is_http and header
            else f"{'HTTP line' if is_http else 'text'} '{text[:40]}'",
        )
