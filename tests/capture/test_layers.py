"""The same traffic gives the same session over any link, and inside any wrapper."""

import struct

import pytest

import wire
from wire import MACS, ether_type, ethernet

REQUEST, REPLY = b"GET / HTTP/1.1\r\nHost: a.example\r\n\r\n", bytes(range(256)) * 5
VERSIONS = {"ipv4": {}, "ipv6": {"client": "2001:db8::1", "server": "2001:db8::7"}}


def outer(protocol, body, version=4):
    return wire.ip(
        *(("172.16.0.1", "172.16.0.2") if version == 4 else ("fd00::1", "fd00::2")), protocol, body
    )


def over_udp(port, body):
    return ethernet(outer(17, wire.udp(50000, port, body)))


def ppp(packet):
    return (b"\x00\x57" if packet[0] >> 4 == 6 else b"\x00\x21") + packet


def wifi(packet, control=b"\x08\x01", rest=b""):
    return control + bytes(22) + rest + b"\xaa\xaa\x03\0\0\0" + ether_type(packet) + packet


def vxlan(packet):
    return over_udp(4789, b"\x08\0\0\0\0\0\x2a\0" + ethernet(packet))


def nflog(packet, order):
    return (
        b"\x02\0\0\0"
        + struct.pack(f"{order}HH", 5, 10)
        + bytes(4)
        + struct.pack(f"{order}HH", 4 + len(packet), 9)
        + packet
    )


LINKS = {
    "ethernet": (1, ethernet),
    "ethernet, padded": (1, lambda packet: ethernet(packet).ljust(80, b"\0") + b"FCS!"),
    "802.3 with SNAP": (
        1,
        lambda packet: MACS + b"\x05\xdc\xaa\xaa\x03\0\0\0" + ether_type(packet) + packet,
    ),
    "null": (0, lambda packet: b"\x02\0\0\0" + packet),
    "loop": (108, lambda packet: b"\0\0\0\x18" + packet),
    "raw 12": (12, lambda packet: packet),
    "sll": (113, lambda packet: bytes(14) + ether_type(packet) + packet),
    "sll2": (276, lambda packet: ether_type(packet) + bytes(18) + packet),
    "ppp": (9, ppp),
    "ppp, short protocol": (9, lambda packet: ppp(packet)[1:]),
    "ppp in hdlc": (50, lambda packet: b"\xff\x03" + ppp(packet)),
    "cisco hdlc": (104, lambda packet: b"\x0f\0" + ether_type(packet) + packet),
    "nflog": (239, lambda packet: nflog(packet, "<")),
    "nflog, big-endian": (239, lambda packet: nflog(packet, ">")),
    "802.11": (105, wifi),
    "802.11, four addresses, QoS and HT": (
        105,
        lambda packet: wifi(packet, b"\x88\x83", bytes(12)),
    ),
    "radiotap": (127, lambda packet: b"\0\0\x08\0\0\0\0\0" + wifi(packet)),
    "radiotap, padded, with FCS": (
        127,
        lambda packet: b"\0\0\x09\0\x02\0\0\0\x30" + wifi(packet, b"\x88\x01", bytes(4)) + b"FCS!",
    ),
    "vlan": (1, lambda packet: MACS + b"\x81\0\0\x05" + ether_type(packet) + packet),
    "qinq": (1, lambda packet: MACS + b"\x88\xa8\0\x05\x81\0\0\x06" + ether_type(packet) + packet),
    "mpls": (1, lambda packet: MACS + b"\x88\x47\0\x01\0\x40\0\x02\x01\x40" + packet),
    "mpls pseudowire": (
        1,
        lambda packet: MACS + b"\x88\x47\0\x02\x01\x40" + bytes(4) + ethernet(packet),
    ),
    "pppoe": (
        1,
        lambda packet: (
            MACS + b"\x88\x64\x11\0\0\x01" + struct.pack(">H", len(packet) + 2) + ppp(packet)
        ),
    ),
    "gre with a key": (
        101,
        lambda packet: outer(47, b"\x20\0" + ether_type(packet) + b"key!" + packet),
    ),
    "gre bridging": (101, lambda packet: outer(47, b"\0\0\x65\x58" + ethernet(packet), 6)),
    "erspan": (101, lambda packet: outer(47, b"\x10\0\x88\xbe" + bytes(12) + ethernet(packet))),
    "vxlan": (1, vxlan),
    "vn-tag": (1, lambda packet: MACS + b"\x89\x26" + bytes(4) + ether_type(packet) + packet),
    "e-tag": (1, lambda packet: MACS + b"\x89\x3f" + bytes(6) + ether_type(packet) + packet),
    "backbone bridging": (1, lambda packet: MACS + b"\x88\xe7" + bytes(4) + ethernet(packet)),
    "tzsp with padding and a field": (
        1,
        lambda packet: over_udp(37008, b"\1\0\0\1\0\x0a\1\1\1" + ethernet(packet)),
    ),
    "geneve with an option": (
        1,
        lambda packet: over_udp(6081, b"\x01\0\x65\x58\0\0\x01\0" + bytes(4) + ethernet(packet)),
    ),
    "gtp-u": (
        1,
        lambda packet: over_udp(2152, b"\x30\xff" + struct.pack(">HI", len(packet), 9) + packet),
    ),
    "gtp-u with an extension": (
        1,
        lambda packet: over_udp(2152, b"\x34\xff" + bytes(9) + b"\x85\x01\x10\x01\0" + packet),
    ),
    "ip in ipv4": (101, lambda packet: outer(41 if packet[0] >> 4 == 6 else 4, packet)),
    "ip in ipv6": (101, lambda packet: outer(41 if packet[0] >> 4 == 6 else 4, packet, 6)),
    "vxlan in gre in a vlan": (
        1,
        lambda packet: MACS + b"\x81\0\0\x05\x08\0" + outer(47, b"\0\0\x65\x58" + vxlan(packet)),
    ),
}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", LINKS)
def test_links_and_wrappers(name, version):
    packets, (link, wrap) = wire.conversation(REQUEST, REPLY, **VERSIONS[version]), LINKS[name]
    (row,) = wire.sessions(wire.pcap(map(wrap, packets), link))
    assert (row["payload"], row["sizes"], row["server_name"]) == (
        (REQUEST + REPLY)[:784],
        [len(REQUEST), -len(REPLY)],
        "a.example",
    )
    assert [row] == wire.sessions(wire.pcap(packets))


TEREDO_HEADERS = b"", bytes(8), b"\0\1\2\3" + bytes(14), b"\0\1\0\0" + bytes(9) + bytes(8)


@pytest.mark.parametrize("header", TEREDO_HEADERS)
def test_teredo_with_its_authentication_and_origin(header):
    packets = wire.conversation(REQUEST, REPLY, **VERSIONS["ipv6"])
    wrapped = [over_udp(3544, header + packet) for packet in packets]
    assert wire.sessions(wire.pcap(wrapped, 1)) == wire.sessions(wire.pcap(packets))


def test_ipv6_extension_headers():
    headers = b"\x3c\0" + bytes(6) + b"\x33\x01" + bytes(14) + b"\x11\x01" + bytes(10)
    (row,) = wire.sessions(wire.pcap([outer(0, headers + wire.udp(5000, 6000, b"data"), 6)]))
    assert (row["protocol"], row["dst_port"], row["payload"]) == (17, 6000, b"data")


def fragments(body, version, size=512):
    for at in range(0, len(body), size):
        more, piece = at + size < len(body), body[at : at + size]
        if version == 4:
            yield wire.ip("172.16.0.1", "172.16.0.2", 17, piece, fragment=more << 13 | at // 8)
        else:
            yield outer(44, struct.pack(">BBHI", 17, 0, at | more, 77) + piece, 6)


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [1, 1, 2, 0]])
def test_fragments_in_any_order(version, order):
    body = wire.udp(5000, 6000, REPLY)
    pieces = list(fragments(body, version))
    (row,) = wire.sessions(wire.pcap(pieces[place] for place in order))
    assert wire.views(row) == wire.views(wire.sessions(wire.pcap([outer(17, body, version)]))[0])
    assert (row["src_ip"], row["fwd_bytes"]) == (
        "172.16.0.1" if version == 4 else "fd00::1",
        len(REPLY),
    )


def test_a_fragmented_tunnel_gives_its_inner_session():
    inner = wire.ip(wire.CLIENT, wire.SERVER, 17, wire.udp(5000, 6000, REPLY))
    (row,) = wire.sessions(wire.pcap(fragments(vxlan(inner)[34:], 4)))
    assert (row["src_ip"], row["sizes"]) == (wire.CLIENT, [len(REPLY)])


def test_a_tunnel_port_alone_makes_no_tunnel():
    (row,) = wire.sessions(wire.pcap([over_udp(4789, b"not a VXLAN header")], 1))
    assert row["dst_port"] == 4789
