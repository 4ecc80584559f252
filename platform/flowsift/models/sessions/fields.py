"""Cuts a payload into parts and names them in its protocol's terms."""

import re
from collections.abc import Iterator

import numpy as np

from flowsift.capture.tls import (
    CLIENT_HELLO,
    HANDSHAKE,
    HELLO_BODY,
    extension_at,
    hello_fields,
    record_end,
)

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
    known = (name for opening, name in _OPENINGS.items() if re.match(opening, payload, re.DOTALL))
    protocol = next((f"{name} " for name in known), "")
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


def _tls(payload: bytes) -> Iterator[Field]:
    data, at = np.frombuffer(bytearray(payload), np.uint8), 0
    while at + 5 < len(payload) and payload[at] in _RECORDS and payload[at + 1] == 3:
        end, message = record_end(data, at), payload[at + 5] if payload[at] == HANDSHAKE else 0
        if message == CLIENT_HELLO:
            yield from _client_hello(data, at, min(end, len(data)))
        else:
            yield at, end, f"TLS {_MESSAGES.get(message, _RECORDS[payload[at]])}"
        at = end


def _client_hello(data: np.ndarray, start: int, end: int) -> Iterator[Field]:
    session_id, _, suites, _, at = hello_fields(data, start + HELLO_BODY, end, True, False)
    yield start, session_id, "TLS ClientHello version and length"
    yield session_id, suites, "TLS session id"
    yield suites, at, "TLS cipher suites"
    while at + 4 <= end:
        kind, _, after = extension_at(data, at)
        yield at, after, f"TLS {_EXTENSIONS.get(kind, f'type {kind}')} extension"
        at = after


def _lines(data: bytes) -> Iterator[Field]:
    is_http = re.match(rb"HTTP/|[A-Z-]+ \S+ HTTP/", data)
    for line in re.finditer(
        rb"[A-Za-z0-9][ -~\0]{3,}\r\n" if is_http else rb"[A-Za-z0-9][ -~]{3,}\r?\n", data
    ):
        text = line[0].replace(b"\0", b"_").decode().strip()
        header = re.match(r"[\w-]+(?=:)", text)
        quoted = f"{'HTTP line' if is_http else 'text'} '{text[:40]}'"
        yield *line.span(), f"HTTP {header[0]} header" if is_http and header else quoted
