import socket
import struct

import pytest

import wire
from flowsift.config import MaskConfig
from flowsift.data.views import Sessions


def seen(*payloads, tcp=False, client=wire.CLIENT, **mask):
    packets = (
        wire.conversation(*payloads, client=client)
        if tcp
        else [wire.ip(client, wire.SERVER, 17, wire.udp(4000, 5000, each)) for each in payloads]
    )
    sessions = Sessions.from_table(wire.session_table(wire.pcap(packets)), MaskConfig(**mask))
    return sessions.payload.tobytes() + sessions.heads.tobytes() + sessions.names.tobytes()


def dhcp(address, mac):
    address = socket.inet_aton(address)
    return (
        b"\x01\x01\x06\0"
        + mac[2:]
        + bytes(4)
        + address * 4
        + mac
        + bytes(202)
        + b"\x63\x82\x53\x63\x32\x04"
        + address
        + b"\x3d\x07\x01"
        + mac
        + b"\x0c\x04lamp\xff"
    )


def stun(address):
    return (
        b"\x01\x01\0\x0c\x21\x12\xa4\x42"
        + bytes(12)
        + b"\0\x20\0\x08\0\x01\x12\x34"
        + socket.inet_aton(address)
    )


LEAKS = {
    "dhcp": (dhcp("10.1.1.1", b"abcdef"), dhcp("10.2.2.2", b"uvwxyz")),
    "ntp": tuple(
        b"\x23\0\x04\xfa" + bytes(36) + struct.pack(">Q", time) for time in (3 << 60, 5 << 59)
    ),
    "stun": (stun("1.2.3.4"), stun("5.6.7.8")),
    "binary proxy header": tuple(
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c" + ends for ends in (bytes(range(12)), b"\xc0" * 12)
    ),
    "text proxy header": tuple(
        b"PROXY TCP4 192.0.2.1 192.0.2.2 %d 443\r\n" % port for port in (52176, 40001)
    ),
    "address": (
        b"LOCATION: http://10.10.10.12:80/desc.xml\r\n",
        b"LOCATION: http://10.10.77.98:80/desc.xml\r\n",
    ),
    "address at the end": (b"the host is 1.2.3.4", b"the host is 5.6.7.8"),
    "ipv6 address": (b"via [2001:db8::17]:80 ok", b"via [2a00:f11::2b]:80 ok"),
    "mac": (b"id=00:17:88:24:76:ff;more", b"id=94:10:3e:cd:37:65;more"),
    "mac in an id": (
        b"uuid:2f402f80-da50-0017882476ff\r\n",
        b"uuid:2f402f80-da50-94103ecd3765\r\n",
    ),
    "http date": (
        b"Date: Fri, 15 Apr 2016 10:11:12 GMT\r\n",
        b"Date: Mon, 04 Jan 2027 23:59:01 GMT\r\n",
    ),
    "iso time": (b'{"at":"2016-04-15T10:11:12Z"}', b'{"at":"2027-01-04T23:59:01Z"}'),
    "epoch": (b"?t=1460715072&page=one", b"?t=1799035199&page=one"),
    "tls time": tuple(
        b"\x16\x03\x03\0\x2a\x02\0\0\x26\x03\x03" + time + bytes(32)
        for time in (b"Wq\xe0\x90", b"k\x01\xff\xfe")
    ),
}


@pytest.mark.parametrize("name", LEAKS)
def test_addresses_and_times_in_payloads_do_not_reach_a_model(name):
    first, second = LEAKS[name]
    assert seen(first, first, random=False) == seen(second, second, random=False)
    assert seen(first, leaks=False, random=False) != seen(second, leaks=False, random=False)


def test_a_session_s_own_address_is_masked_in_binary():
    first, second = (
        seen(b"\xf0\xf1" + socket.inet_aton(client) + b"\xf2", client=client)
        for client in ("10.0.0.1", "172.20.9.9")
    )
    assert first == second


def test_what_tells_an_application_stays():
    text = b"User-Agent: Dalvik/2.1.0 (Android 5.1.1)\r\nContent-Length: 190\r\n"
    assert text in seen(text) and b"lamp" in seen(dhcp("10.1.1.1", b"abcdef"))


@pytest.mark.parametrize("header", [b"", *wire.PROXY_HEADERS])
def test_randoms_key_shares_and_ciphertext_are_masked(header):
    first, second = (bytearray(wire.client_hello("a.example")) for _ in range(2))
    second[44:76] = first[44:76]  # a session id may be presented again, so it stays
    first, second = header + first, header + second
    assert seen(bytes(first), b"\x17\x03\x03\0\4abcd", tcp=True) == seen(
        bytes(second), b"\x17\x03\x03\0\4wxyz", tcp=True
    )
    assert b"a.example" in seen(bytes(first), tcp=True)


@pytest.mark.parametrize(
    "opening",
    [
        wire.client_hello("cdn.secret.example"),
        b"GET / HTTP/1.1\r\nHost: cdn.secret.example\r\n\r\n",
    ],
    ids=["tls", "http"],
)
def test_one_setting_hides_the_name_in_every_view(opening):
    reply = b"subject=*.SECRET.example; see www.secret.example"
    assert b"secret" in seen(opening, reply, tcp=True)
    assert b"secret" not in seen(opening, reply, tcp=True, server_name=True).lower()
