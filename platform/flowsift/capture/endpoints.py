"""Turns conversation keys into the columns that identify a row."""

import hashlib
import socket
from binascii import b2a_base64

import numpy as np
import pyarrow as pa

from flowsift.compute.arrow import to_arrow, to_texts
from flowsift.compute.kernels import kernel

_MAPPED_PREFIX = bytes(10) + b"\xff\xff"


def oriented(keys: np.ndarray, source_side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Addresses (rows × 2 × 16 bytes) and ports (rows × 2), the source first."""
    rows, sides = np.arange(len(keys))[:, None], np.stack([source_side, 1 - source_side], axis=1)
    return keys["address"][rows, sides].astype(">i8").view(np.uint8), keys["port"][rows, sides]


def address_texts(addresses: np.ndarray) -> pa.Array:
    text, lengths = np.empty((len(addresses), 46), np.uint8), np.empty(len(addresses), np.int32)
    _write_ipv4(np.ascontiguousarray(addresses), text, lengths)
    for row in np.flatnonzero(lengths == 0).tolist():
        written = socket.inet_ntop(socket.AF_INET6, addresses[row].tobytes()).encode()
        text[row, : len(written)], lengths[row] = np.frombuffer(written, np.uint8), len(written)
    return to_texts(text, lengths)


def address_bytes(text: str) -> bytes:
    """The 16 bytes of an address, with IPv4 mapped."""
    if ":" in text:
        return socket.inet_pton(socket.AF_INET6, text)
    return _MAPPED_PREFIX + socket.inet_pton(socket.AF_INET, text)


def community_ids(addresses: np.ndarray, ports: np.ndarray, protocols: np.ndarray) -> pa.Array:
    """Community ID version 1 with seed 0, as Zeek and Suricata log it."""
    packed, lengths = np.zeros((len(ports), 40), np.uint8), np.empty(len(ports), np.int32)
    _pack_tuples(addresses, ports, np.ascontiguousarray(protocols), packed, lengths)
    tuples, sha1 = packed.tobytes(), hashlib.sha1
    starts = range(0, len(tuples), 40)
    digests = [
        sha1(tuples[at : at + n]).digest() for at, n in zip(starts, lengths.tolist(), strict=True)
    ]
    # With a zero byte after each, the digests encode as whole groups, in one call.
    encoded = np.frombuffer(b2a_base64(b"\0".join(digests) + b"\0", newline=False), np.uint8)
    text = np.empty((len(ports), 30), np.uint8)
    text[:, 2:] = encoded.reshape(-1, 28)
    text[:, [0, 1, 29]] = list(b"1:=")
    return to_texts(text, np.full(len(ports), 30, np.int32))


def endpoint_columns(
    addresses: np.ndarray, ports: np.ndarray, keys: np.ndarray
) -> dict[str, pa.Array]:
    return {
        "src_ip": address_texts(addresses[:, 0]),
        "src_port": to_arrow(ports[:, 0].astype(np.int32)),
        "dst_ip": address_texts(addresses[:, 1]),
        "dst_port": to_arrow(ports[:, 1].astype(np.int32)),
        "protocol": to_arrow(keys["protocol"].astype(np.int32)),
    }


@kernel
def is_ipv4(address: np.ndarray) -> bool:
    zeros = 0
    while zeros < 10 and address[zeros] == 0:
        zeros += 1
    return zeros == 10 and address[10] == 255 and address[11] == 255


@kernel
def _write_ipv4(addresses: np.ndarray, text: np.ndarray, lengths: np.ndarray) -> None:
    for row in range(len(addresses)):
        at = 0
        if is_ipv4(addresses[row]):
            for place in range(12, 16):
                octet = addresses[row, place]
                for power in (100, 10, 1):
                    if octet >= power or power == 1:
                        text[row, at] = 48 + octet // power % 10
                        at += 1
                text[row, at] = 46
                at += 1
        lengths[row] = max(at - 1, 0)


@kernel
def _pack_tuples(
    addresses: np.ndarray,
    ports: np.ndarray,
    protocols: np.ndarray,
    packed: np.ndarray,
    lengths: np.ndarray,
) -> None:
    for row in range(len(ports)):
        pair, place = addresses[row], 0
        while place < 16 and pair[0, place] == pair[1, place]:
            place += 1
        swapped = pair[0, place] > pair[1, place] if place < 16 else ports[row, 0] > ports[row, 1]
        low, start, at = np.int64(swapped), 12 if is_ipv4(pair[0]) else 0, 2
        for side in (low, 1 - low):
            for place in range(start, 16):
                packed[row, at] = pair[side, place]
                at += 1
        packed[row, at] = protocols[row]
        for side in (low, 1 - low):
            at += 2
            packed[row, at], packed[row, at + 1] = ports[row, side] >> 8, ports[row, side] & 255
        lengths[row] = at + 2
