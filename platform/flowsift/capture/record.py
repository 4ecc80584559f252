"""The record that stands for one packet, from its container to its session."""

import numpy as np

PACKET = np.dtype(
    [
        ("time", "i8"),  # nanoseconds since 1970
        ("src", "i8", 2),  # 128 bits; IPv4 is mapped into ::ffff:0:0/96
        ("dst", "i8", 2),
        # These three describe the frame until it is decoded, and then the transport payload.
        ("start", "i4"),  # offset in the batch's bytes
        ("captured", "i4"),  # bytes in the capture
        ("size", "i4"),  # bytes on the wire
        ("padding", "i4"),  # bytes of the frame after the IP packet
        ("seq", "u4"),  # of a fragment: its offset
        ("ack", "u4"),  # of a fragment: its datagram's id
        ("src_port", "u2"),
        ("dst_port", "u2"),
        ("window", "u2"),  # of ICMP: type and code
        ("link", "u2"),
        ("network", "u2"),  # its VLAN tags or its overlay's id, hashed; 0 without any
        ("ident", "u2"),  # IPv4's identification
        ("protocol", "u1"),
        ("flags", "u1"),  # of a fragment: whether more follow
        ("header", "u1"),  # length of the transport header
        ("status", "u1"),
        ("macs", "u1", 12),  # the two in its innermost Ethernet or 802.11 header, or zeros
    ],
    align=True,
)
IPV4_MAPPED = 0xFFFF << 32
SECOND = 1_000_000_000

ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
FIN, SYN, RST, PSH, ACK, URG, ECE, CWR = (1 << bit for bit in range(8))

USABLE, OTHER_PROTOCOL, FRAGMENT, JOINED, NOT_IP, CUT, MALFORMED = range(7)
UNKNOWN_LINK, ENCRYPTED, TOO_DEEP, REPEAT = range(7, 11)
STATUS_REASONS = {
    OTHER_PROTOCOL: "neither TCP nor UDP",
    NOT_IP: "not IP",
    CUT: "headers cut off",
    MALFORMED: "malformed header",
    UNKNOWN_LINK: "unsupported link type",
    ENCRYPTED: "encrypted 802.11",
    TOO_DEEP: "nested too deeply",
    REPEAT: "repeat of a mirrored packet",
}
