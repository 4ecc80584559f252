"""Decodes frames down to their innermost transport header."""

import numpy as np

from flowsift.capture import links
from flowsift.capture.record import (
    CUT,
    FRAGMENT,
    ICMP,
    ICMPV6,
    IPV4_MAPPED,
    MALFORMED,
    OTHER_PROTOCOL,
    TCP,
    TOO_DEEP,
    UDP,
    USABLE,
)
from flowsift.compute.kernels import Record, be16, be32, be64, copy, kernel, wide

MAX_LAYERS = 32


@kernel
def decode(data: np.ndarray, packets: np.ndarray) -> int:
    """Narrow each record to its payload, and set its status. Returns how many are fragments."""
    fragments = 0
    for number in range(len(packets)):
        packets[number].status = _decode(data, packets[number])
        fragments += packets[number].status == FRAGMENT
    return fragments


@kernel
def _decode(data: np.ndarray, packet: Record) -> int:
    # `end` bounds the bytes at hand, and `wire` those that were sent.
    end, wire = packet.start + packet.captured, packet.start + packet.size
    frame_end = wire
    layer, at = links.first_layer(packet.link, data, packet.start, end)
    for place in range(12):
        packet.macs[place] = 0
    for _ in range(MAX_LAYERS):
        if layer < 0:
            return -layer
        if layer == links.IPV4:
            status, at, wire = _ipv4(data, at, end, wire, packet)
        elif layer == links.IPV6:
            status, at, wire = _ipv6(data, at, end, wire, packet)
        else:
            if links.is_vlan(layer) and at + 2 <= end:
                _enter_network(packet, be16(data, at) & 0xFFF)
            elif (layer == links.ETHERNET or layer == links.WIFI) and at + 16 <= end:
                copy(packet.macs, 0, data, at + 4 * (layer == links.WIFI), 12)
            layer, at = links.next_layer(layer, data, at, end)
            continue
        end = min(end, wire)
        if status == USABLE:
            protocol = packet.protocol
            if protocol == 4 or protocol == 41 or protocol == 47:
                layer = links.GRE if protocol == 47 else links.ANY_IP
                packet.network = 0  # a tunnel's own packets may take any path
                continue
            status = _transport(data, at, end, wire, packet)
            at += packet.header
            if status == USABLE and protocol == UDP:
                layer, inner = links.udp_tunnel(packet.src_port, packet.dst_port, data, at, end)
                if layer != links.NO_TUNNEL:
                    packet.network = 0
                    _enter_network(packet, links.overlay_id(packet.dst_port, data, at))
                    at = inner
                    continue
        packet.start = at
        packet.captured = max(end - at, 0)
        packet.size = max(wire - at, 0)
        packet.padding = frame_end - wire
        return status
    return TOO_DEEP


@kernel
def _enter_network(packet: Record, ident: int) -> None:
    if ident:  # VLAN 0 only carries a priority
        packet.network = (wide(packet.network) * 4099 + ident) % 65521


@kernel
def _ipv4(data: np.ndarray, at: int, end: int, wire: int, packet: Record) -> tuple[int, int, int]:
    if at + 20 > end:
        return CUT, at, wire
    header, length = wide(data[at] & 15) * 4, be16(data, at + 2)
    if length:  # segmentation offload leaves it 0
        wire = min(wire, at + length)
    if data[at] >> 4 != 4 or header < 20 or at + header > wire:
        return MALFORMED, at, wire
    packet.src[0] = packet.dst[0] = 0
    packet.src[1] = IPV4_MAPPED | be32(data, at + 12)
    packet.dst[1] = IPV4_MAPPED | be32(data, at + 16)
    packet.protocol, packet.ident = data[at + 9], be16(data, at + 4)
    fragment = be16(data, at + 6) & 0x3FFF
    if fragment:
        packet.seq, packet.flags = (fragment & 0x1FFF) * 8, fragment >> 13
        packet.ack = packet.ident
        return FRAGMENT, at + header, wire
    return _extensions(data, at + header, end, wire, packet, False)


@kernel
def _ipv6(data: np.ndarray, at: int, end: int, wire: int, packet: Record) -> tuple[int, int, int]:
    if at + 40 > end:
        return CUT, at, wire
    if data[at] >> 4 != 6:
        return MALFORMED, at, wire
    length = be16(data, at + 4)
    if length:  # offload and jumbograms leave it 0
        wire = min(wire, at + 40 + length)
    packet.src[0], packet.src[1] = be64(data, at + 8), be64(data, at + 16)
    packet.dst[0], packet.dst[1] = be64(data, at + 24), be64(data, at + 32)
    packet.protocol, packet.ident = data[at + 6], 0
    return _extensions(data, at + 40, end, wire, packet, True)


@kernel
def _extensions(
    data: np.ndarray, at: int, end: int, wire: int, packet: Record, is_ipv6: bool
) -> tuple[int, int, int]:
    for _ in range(MAX_LAYERS):
        kind = packet.protocol
        if kind != 51 and not (is_ipv6 and (kind == 0 or kind == 43 or kind == 44 or kind == 60)):
            return USABLE, at, wire
        if at + 8 > min(end, wire):
            return CUT, at, wire
        packet.protocol = data[at]
        units = wide(data[at + 1])
        length = 8 if kind == 44 else 4 * units + 8 if kind == 51 else 8 * units + 8
        if kind == 44 and be16(data, at + 2) & 0xFFF9:
            packet.seq, packet.flags = be16(data, at + 2) & 0xFFF8, data[at + 3] & 1
            packet.ack = be32(data, at + 4)
            return FRAGMENT, at + 8, wire
        if kind == 43 and data[at + 3] and length >= 24 and at + length <= end:
            # With hops left, the session's far end is the route's last address.
            route = data[at + 2]
            if route == 0 or route == 2 or route == 4:
                last = at + 8 if route == 4 else at + length - 16
                packet.dst[0], packet.dst[1] = be64(data, last), be64(data, last + 8)
        at += length
    return TOO_DEEP, at, wire


@kernel
def _transport(data: np.ndarray, at: int, end: int, wire: int, packet: Record) -> int:
    packet.src_port = packet.dst_port = packet.window = packet.flags = packet.header = 0
    protocol = packet.protocol
    if protocol != TCP and protocol != UDP:
        if (protocol == ICMP or protocol == ICMPV6) and at + 2 <= end:
            packet.window = be16(data, at)
        return OTHER_PROTOCOL
    # A short snap length may cut TCP's checksum and options, which are not needed.
    if at + (14 if protocol == TCP else 4) > end:
        return CUT
    packet.src_port, packet.dst_port = be16(data, at), be16(data, at + 2)
    packet.header = 8
    if protocol == TCP:
        packet.seq, packet.ack = be32(data, at + 4), be32(data, at + 8)
        packet.header, packet.flags = (data[at + 12] >> 4) * 4, data[at + 13]
        if at + 16 <= end:
            packet.window = be16(data, at + 14)
        if packet.header < 20:
            return MALFORMED
    return MALFORMED if at + packet.header > wire else USABLE
