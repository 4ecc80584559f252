"""Applies the masks to sessions' bytes, a packet at a time."""

from dataclasses import dataclass

import numpy as np

from flowsift.capture.record import TCP, UDP
from flowsift.capture.segments import HEAD_BYTES, PAYLOAD_BYTES
from flowsift.capture.tls import starts_client_hello
from flowsift.compute.kernels import be16, be32, kernel, wide
from flowsift.data.masks import leaks
from flowsift.data.masks.handshakes import mask_dtls, mask_quic, mask_tls, starts_quic
from flowsift.data.masks.names import mask_host_names, mask_own_domain
from flowsift.data.masks.secrets import mask_secret_packet, mask_secret_text
from flowsift.data.masks.spans import FORMAT_4, LEAKS, NAME, RANDOM, find_separators, has_all

SECRETS_ALONE = 16  # in place of the other bits


@dataclass
class Ends:
    """What tells the two ends of each session, and may be repeated in its payload."""

    addresses: np.ndarray  # uint8, rows × 2 × 16
    macs: np.ndarray  # uint8, rows × 2 × 6
    names: np.ndarray  # uint8, rows × any: the server name, then zeros

    @classmethod
    def named(cls, names: np.ndarray) -> "Ends":
        rows = len(names)
        return cls(np.zeros((rows, 2, 16), np.uint8), np.zeros((rows, 2, 6), np.uint8), names)


def mask_sessions(
    payload: np.ndarray,
    lengths: np.ndarray,
    heads: np.ndarray,
    sizes: np.ndarray,
    protocols: np.ndarray,
    ends: Ends,
    masks: int,
) -> None:
    """Mask `payload` and `heads` in place. `sizes` say where packets start, if that is known."""
    work = tuple(np.empty(PAYLOAD_BYTES, kind) for kind in (np.uint8, np.int64) * 2)
    known = ends.addresses, ends.macs, ends.names
    _mask_sessions(payload, lengths, heads, sizes, protocols, known, masks, work)


@kernel
def _mask_sessions(
    payload: np.ndarray,
    lengths: np.ndarray,
    heads: np.ndarray,
    sizes: np.ndarray,
    protocols: np.ndarray,
    ends: tuple[np.ndarray, np.ndarray, np.ndarray],
    masks: int,
    work: tuple[np.ndarray, ...],
) -> None:
    for number in range(len(payload)):
        row, end, own = payload[number], wide(lengths[number]), sizes[number]
        known = ends[0][number], ends[1][number], ends[2][number]
        # A protocol of 0 says that there are no headers to step over.
        protocol = protocols[number] if masks & (FORMAT_4 | SECRETS_ALONE) else 0
        first = _header_length(row, wide(0), end, abs(own[0]), protocol)
        is_quic = protocol != TCP and starts_quic(row, first, end)
        _mask_between_headers(row, end, own, protocol, is_quic, known, masks, work)
        start = 0
        for place in range(heads.shape[1]):
            head, size = heads[number, place], abs(own[place])
            size += _header_length(head, wide(0), wide(HEAD_BYTES), abs(own[place]), protocol)
            length, one = min(size, HEAD_BYTES), own[place : place + 1]
            _mask_between_headers(head, length, one, protocol, is_quic, known, masks, work)
            if masks & (FORMAT_4 | SECRETS_ALONE):  # the stream was masked with more to go by
                for step in range(min(length, end - start)):
                    head[step] = row[start + step]
            start += size


@kernel
def _header_length(row: np.ndarray, at: int, end: int, size: int, protocol: int) -> int:
    """Of the header that `capture.keep_headers` left at `at`, known by its blank fields; or 0."""
    if at + 8 > end or be32(row, at):
        return 0
    if protocol == UDP:
        return 8 if be32(row, at + 4) == (size + 8) << 16 else 0
    is_tcp = protocol == TCP and at + 20 <= end and row[at + 12] >= 0x50 and not be16(row, at + 16)
    return wide(row[at + 12] >> 4) * 4 if is_tcp else 0


@kernel
def _mask_between_headers(
    row: np.ndarray,
    end: int,
    sizes: np.ndarray,
    protocol: int,
    is_quic: bool,
    known: tuple[np.ndarray, np.ndarray, np.ndarray],
    masks: int,
    work: tuple[np.ndarray, ...],
) -> None:
    stream, at, length = row, wide(0), end
    has_headers = _header_length(row, at, end, abs(sizes[0]), protocol) > 0
    if has_headers:
        length = wide(0)
        for size in sizes:
            at += _header_length(row, at, end, abs(size), protocol)
            for place in range(at, min(at + abs(size), end)):
                work[0][length], work[1][length] = row[place], place
                length += 1
            at += abs(size)
        stream = work[0][: length + (end < len(row))]  # full if the row is, for masks that ask
    separators = work[3][: find_separators(stream, length, work[2], work[3])]
    _mask_stream(stream, length, sizes, separators, is_quic, known, masks)
    for step in range(length if has_headers else 0):
        row[work[1][step]] = stream[step]


@kernel
def _mask_stream(
    row: np.ndarray,
    end: int,
    sizes: np.ndarray,
    separators: np.ndarray,
    is_quic: bool,
    known: tuple[np.ndarray, np.ndarray, np.ndarray],
    masks: int,
) -> None:
    addresses, macs, name = known
    # Secrets go first, so that a data set stored without them is masked as its captures would be.
    if masks & (FORMAT_4 | SECRETS_ALONE) and not (
        is_quic or starts_client_hello(row, wide(0), end)
    ):
        at = place = wide(0)
        while at < end:
            stop = _packet_end(sizes, place, at, end)
            mask_secret_packet(row, at, stop)
            at, place = stop, place + 1
        mask_secret_text(row, end, separators)
    if masks == SECRETS_ALONE:
        return
    at = place = done = wide(0)
    while at < end:
        stop = _packet_end(sizes, place, at, end)
        if is_quic and has_all(masks, RANDOM | FORMAT_4):
            mask_quic(row, at, stop)
        elif at >= done:
            done = _mask_packet(row, at, stop, end, masks)
        at, place = stop, place + 1
    if masks & FORMAT_4:
        mask_host_names(row, end, separators, masks)
    if has_all(masks, LEAKS | FORMAT_4):
        leaks.mask_rare_spellings(row, end, separators)
        leaks.mask_own_macs(row, end, macs)
    if masks & LEAKS:
        leaks.mask_text(row, end)
        leaks.mask_own_addresses(row, end, addresses)
    if masks & NAME or (masks & FORMAT_4 and _is_one_label(name)):
        mask_own_domain(row, end, name, masks)


@kernel
def _packet_end(sizes: np.ndarray, place: int, at: int, end: int) -> int:
    size = abs(sizes[place]) if place < len(sizes) else 0
    return min(at + size, end) if size else end


@kernel
def _mask_packet(row: np.ndarray, at: int, stop: int, end: int, masks: int) -> int:
    """Returns where the records that start here end, which may be in a later packet."""
    start = leaks.mask_proxy_header(row, at, end, masks)
    done = mask_tls(row, start, end, masks)
    if done == start and masks & FORMAT_4:
        done = mask_dtls(row, start, end, masks)
    if done == start and masks & LEAKS:
        leaks.mask_datagram(row, start, stop)
        if masks & FORMAT_4:
            leaks.mask_dhcp6(row, start, stop)
    return done


@kernel
def _is_one_label(name: np.ndarray) -> bool:
    dots = 0
    for byte in name:
        dots += byte == 46
    return name[0] != 0 and not dots
