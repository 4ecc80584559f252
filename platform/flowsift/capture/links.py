"""Steps over link headers, tags and tunnel headers.

Each step returns the next layer and its offset. A layer is an EtherType, one of the constants
below, or a packet status negated.
"""

import numpy as np

from flowsift.capture.record import CUT, ENCRYPTED, MALFORMED, NOT_IP, UNKNOWN_LINK
from flowsift.compute.kernels import be16, be32, kernel, le16, le32, wide

IPV4, IPV6, ETHERNET, PPP, MPLS = 0x0800, 0x86DD, 0x6558, 0x880B, 0x8847
ANY_IP, LLC, WIFI, GRE = range(0x10000, 0x10004)
NO_TUNNEL = 0x10004
RAW_IP_LINK = 101
_VXLAN_PORT, _LINUX_VXLAN_PORT, _GENEVE_PORT, _GTP_PORT = 4789, 8472, 6081, 2152
_TEREDO_PORT, _CAPWAP_PORT, _TZSP_PORT = 3544, 5247, 37008


@kernel
def first_layer(link: int, data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Where a frame of this LINKTYPE starts."""
    if link == 1:
        return ETHERNET, at
    if link == RAW_IP_LINK or link == 12 or link == 14 or link == 228 or link == 229:
        return ANY_IP, at
    if link == 0 or link == 108:  # the address family's number differs between systems
        return ANY_IP, at + 4
    if link == 113:
        return _ether_type(data, at + 14, end, at + 16)
    if link == 276:
        return _ether_type(data, at, end, at + 20)
    is_ppp = link == 9 or link == 50
    if link == 104 or (is_ppp and at < end and data[at] & 0x7F == 0x0F):  # Cisco HDLC
        return _ether_type(data, at + 2, end, at + 4)
    if is_ppp:
        return PPP, at
    if link == 51:
        return PPP, at + 6
    if link == 105:
        return WIFI, at
    if link == 127:
        return _radiotap(data, at, end)
    if link == 192:  # PPI: a header, then a frame of another link type
        if at + 8 > end:
            return -CUT, at
        inner = le32(data, at + 4)
        layer = ETHERNET if inner == 1 else WIFI if inner == 105 else -UNKNOWN_LINK
        return layer, at + le16(data, at + 2)
    if link == 239:
        return _nflog(data, at + 4, end)
    return -UNKNOWN_LINK, at


@kernel
def is_vlan(layer: int) -> bool:
    return layer == 0x8100 or layer == 0x88A8 or layer == 0x9100


@kernel
def next_layer(layer: int, data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Step over one layer that is not IP."""
    if layer == ETHERNET:
        return _ether_type(data, at + 12, end, at + 14)
    if is_vlan(layer):
        return _ether_type(data, at + 2, end, at + 4)
    if layer == 0x8926:  # Cisco VN-Tag
        return _ether_type(data, at + 4, end, at + 6)
    if layer == 0x893F:  # its standard successor, the E-Tag of 802.1BR
        return _ether_type(data, at + 6, end, at + 8)
    if layer == 0x88E7:  # provider backbone bridging
        return ETHERNET, at + 4
    if layer == 0x8864:  # PPPoE session
        return PPP, at + 6
    if layer == 0x88BE:  # ERSPAN II
        return ETHERNET, at + 8
    if layer == 0x8903:  # Cisco FabricPath
        return ETHERNET, at + 2
    if layer == 0x8909:  # Cisco metadata
        return _ether_type(data, at + 6, end, at + 8)
    if at + 4 > end:
        return -CUT, at
    if layer == ANY_IP:
        version = data[at] >> 4
        return IPV4 if version == 4 else IPV6 if version == 6 else -NOT_IP, at
    if layer == MPLS or layer == MPLS + 1:
        return _mpls(data, at, end)
    if layer == PPP:
        return _ppp(data, at)
    if layer == LLC:
        snap = be16(data, at) == 0xAAAA
        return _ether_type(data, at + 6, end, at + 8) if snap else (-NOT_IP, at)
    if layer == WIFI:
        return _wifi(data, at, end, False, 0)
    if layer == GRE:
        return _gre(data, at)
    if layer == 0x22EB and at + 12 <= end:  # ERSPAN III
        return ETHERNET, at + (20 if data[at + 11] & 1 else 12)
    return -NOT_IP, at


@kernel
def udp_tunnel(
    src_port: int, dst_port: int, data: np.ndarray, at: int, end: int
) -> tuple[int, int]:
    """What a UDP payload wraps, if its port and its header both say that it is a tunnel."""
    if at + 8 > end:
        return NO_TUNNEL, at
    if (dst_port == _VXLAN_PORT or dst_port == _LINUX_VXLAN_PORT) and data[at] & 0x7F == 8:
        return ETHERNET, at + 8
    if dst_port == _GENEVE_PORT and data[at] >> 6 == 0:
        inner = be16(data, at + 2)
        if inner == ETHERNET or inner == IPV4 or inner == IPV6:
            return inner, at + 8 + 4 * wide(data[at] & 63)
    if (dst_port == _GTP_PORT or src_port == _GTP_PORT) and be16(data, at) & 0xF0FF == 0x30FF:
        after = at + (12 if data[at] & 7 else 8)
        while data[at] & 4 and after < end and data[after - 1] and data[after]:
            after += 4 * wide(data[after])  # an extension header
        return ANY_IP, after
    if dst_port == _TEREDO_PORT or src_port == _TEREDO_PORT:
        after = at
        if be16(data, after) == 1:  # authentication (RFC 4380, 5.1.1)
            after += 13 + wide(data[after + 2]) + wide(data[after + 3])
        if after + 2 <= end and be16(data, after) == 0:  # origin
            after += 8
        if after < end and data[after] >> 4 == 6:
            return IPV6, after
    if (dst_port == _CAPWAP_PORT or src_port == _CAPWAP_PORT) and data[at] == 0:
        after = at + 4 * wide(data[at + 1] >> 3)
        if not data[at + 3] & 0x88 and at + 8 <= after and after + 4 <= end:  # whole frames only
            if not data[at + 2] & 1:
                return ETHERNET, after
            # Cisco's access points swap the two bytes of the frame control.
            swapped = wide(data[after + 1] & 0x0F == 0x08 and data[after] & 0x0F != 0x08)
            return _wifi(data, after, end, False, swapped)
    # TZSP, version 1, around a packet that was received or is to be sent.
    if (dst_port == _TZSP_PORT or src_port == _TZSP_PORT) and be16(data, at) & 0xFFFE == 0x0100:
        return _tzsp(data, at, end)
    return NO_TUNNEL, at


@kernel
def overlay_id(dst_port: int, data: np.ndarray, at: int) -> int:
    """The network that a VXLAN or Geneve header names, and 0 for other tunnels."""
    has_id = dst_port == _VXLAN_PORT or dst_port == _LINUX_VXLAN_PORT or dst_port == _GENEVE_PORT
    return be32(data, at + 4) >> 8 if has_id else 0


@kernel
def _tzsp(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    inner, field = be16(data, at + 2), at + 4
    while field + 1 < end and data[field] != 1:  # tagged fields, up to the one that ends them
        field += 2 + wide(data[field + 1]) if data[field] else 1
    if field + 1 >= end or not (inner == 1 or inner == 18):
        return NO_TUNNEL, at
    return ETHERNET if inner == 1 else WIFI, field + 1


@kernel
def _ether_type(data: np.ndarray, at: int, end: int, after: int) -> tuple[int, int]:
    if after > end:
        return -CUT, at
    value = be16(data, at)
    return LLC if value <= 1500 else value, after


@kernel
def _mpls(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    if not data[at + 2] & 1:
        return MPLS, at + 4
    at += 4
    if at >= end:
        return -CUT, at
    # Nothing names the payload: IP shows its version, and a pseudowire a control word.
    nibble = data[at] >> 4
    if nibble == 4 or nibble == 6:
        return ANY_IP, at
    return ETHERNET, at + 4 if nibble == 0 else at


@kernel
def _ppp(data: np.ndarray, at: int) -> tuple[int, int]:
    if be16(data, at) == 0xFF03:
        at += 2
    short = wide(data[at] & 1)
    protocol = wide(data[at]) if short else be16(data, at)
    layer = IPV4 if protocol == 0x21 else IPV6 if protocol == 0x57 else -NOT_IP
    return MPLS if protocol == 0x281 else layer, at + 2 - short


@kernel
def _gre(data: np.ndarray, at: int) -> tuple[int, int]:
    flags, inner = be16(data, at), be16(data, at + 2)
    # A checksum, a key, a sequence number and PPTP's acknowledgement are each optional.
    words = 1 + (flags >> 15 & 1) + (flags >> 13 & 1) + (flags >> 12 & 1) + (flags >> 7 & 1)
    if inner == 0x88BE and not flags & 0x1000:  # ERSPAN I has no header of its own
        inner = ETHERNET
    return inner or -NOT_IP, at + 4 * words


@kernel
def _nflog(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    while at + 4 <= end:
        # Attributes are in the writer's byte order; their types are small, which shows it.
        little = data[at + 2] != 0
        length = le16(data, at) if little else be16(data, at)
        if data[at + 2] | data[at + 3] == 9:
            return ANY_IP, at + 4
        if length < 4:
            return -MALFORMED, at
        at += length + 3 & ~3
    return -NOT_IP, at


@kernel
def _radiotap(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    if at + 8 > end or at + le16(data, at + 2) + 4 > end:
        return -CUT, at
    length, present, field = le16(data, at + 2), le32(data, at + 4), 8
    while field + 4 <= length and data[at + field - 1] & 0x80:
        field += 4
    if present & 1:  # the timer comes before the flags
        field = (field + 7 & ~7) + 8
    padded = present & 2 != 0 and field < length and data[at + field] & 0x20 != 0
    return _wifi(data, at + length, end, padded, 0)


@kernel
def _wifi(data: np.ndarray, at: int, end: int, padded: bool, swapped: int) -> tuple[int, int]:
    kind, flags = data[at + swapped], data[at + 1 - swapped]
    if kind & 0x4C != 0x08:  # management, control, or a data frame with no body
        return -NOT_IP, at
    if flags & 0x40:
        return -ENCRYPTED, at
    length, aggregate = 30 if flags & 3 == 3 else 24, False
    if kind & 0x80:  # QoS, which may add HT control and an A-MSDU subframe header
        aggregate = at + length < end and data[at + length] & 0x80 != 0
        length += 6 if flags & 0x80 else 2
    if padded:
        length = length + 3 & ~3
    if aggregate and at + length + 4 <= end and be32(data, at + length) != 0xAAAA0300:
        length += 14
    return LLC, at + length
