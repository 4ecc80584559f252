"""The records of the watch over targets, and the kinds of traffic that it counts apart."""

import numpy as np

# A flow's kind follows from its first packet. A flood of one kind then stands out, however busy
# its target is with the others.
KINDS = ("syn", "syn_ack", "other_tcp", "from_service", "other_udp", "icmp", "fragment", "other")
BY_SYN, BY_SYN_ACK, OTHER_TCP, FROM_SERVICE, OTHER_UDP, ANY_ICMP, LATER_FRAGMENT, OTHER = range(8)

# UDP services that are known to be abused as reflectors.
REFLECTORS = {
    17: "qotd", 19: "chargen", 53: "dns", 69: "tftp", 111: "portmap", 123: "ntp", 137: "netbios",
    161: "snmp", 177: "xdmcp", 389: "cldap", 427: "slp", 443: "quic", 500: "isakmp", 520: "rip",
    623: "ipmi", 1194: "openvpn", 1434: "mssql", 1900: "ssdp", 3283: "ard", 3389: "rdp",
    3478: "stun", 3702: "ws-discovery", 4500: "isakmp", 5060: "sip", 5093: "sentinel",
    5351: "nat-pmp", 5353: "mdns", 5683: "coap", 10001: "ubiquiti", 10074: "tp240",
    11211: "memcached", 27015: "steam", 30718: "lantronix", 32414: "plex", 33848: "jenkins",
    37810: "dhdiscover", 47808: "bacnet",
}  # fmt: skip

RECENT_S, PAST_S = 2.0, 30.0  # a count fades over the first into the past, which fades too
FEWEST_PACKETS = 40  # recent ones, below which a target is not judged

(
    PACKETS, BYTES, FLOWS, SOURCES, NEW_SOURCES, ANSWERED, REFUSED, COMPLETED, ONGOING,
    SAME_SIZE, SIZE_CHANGE, SAME_SOURCE, SAME_SRC_PORT, SAME_DST_PORT, TO_SERVICE, REFLECTED,
    FRAGMENTS, BARE, REQUESTS, REQUEST_BYTES, LIKE_REQUESTS, WAITING, HELD,
) = range(23)  # fmt: skip
COUNTS = 23

# Bits of a packet's `marks`.
REPLY = 1  # to a flow that its destination opened
CARRIED_ON = 2  # its flow has gone beyond an opening
WELCOME = 4  # its destination answers most flows of this kind
TAGGED = 8  # with a VLAN

# What is kept of a packet, to describe an attack by.
SEEN = np.dtype(
    [
        ("time", "i8"),
        ("src", "i8", 2),
        ("dst", "i8", 2),
        ("host", "i8"),  # hashes of `dst`, and of its prefix
        ("prefix", "i8"),
        ("size", "i4"),  # from the IP header on
        ("src_port", "u2"),
        ("dst_port", "u2"),
        ("protocol", "u1"),
        ("flags", "u1"),  # of ICMP: the type
        ("kind", "u1"),
        ("marks", "u1"),
    ],
    align=True,
)
# One kind of traffic to one target, at one moment.
WINDOW = np.dtype(
    [
        ("time", "i8"),
        ("target", "i8"),  # a packet's `host` or `prefix`
        ("packet", "i4"),  # the place in its batch of the last one counted
        ("kind", "u1"),
        ("is_prefix", "?"),
        ("pps", "f4"),  # since the window before
        ("age_s", "f4"),  # of this kind of traffic at this target
        ("watched_s", "f4"),  # since the capture began
        ("other_tcp_flows", "f4"),
        ("recent", "f4", COUNTS),
        ("past", "f4", COUNTS),
    ],
    align=True,
)
