import random
import socket
import struct

import numpy as np
import pytest

import wire
from flowsift.config import MaskConfig
from flowsift.data.sessions.views import Sessions, without_secrets


def seen(*payloads, tcp=False, client=wire.CLIENT, settings=(), **mask):
    packets = (
        wire.conversation(*payloads, client=client)
        if tcp
        else [wire.ip(client, wire.SERVER, 17, wire.udp(4000, 5000, each)) for each in payloads]
    )
    return views(wire.session_table(wire.pcap(packets), *settings), **mask)


def views(table, **mask):
    sessions = Sessions.from_table(table, MaskConfig(**mask))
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


def dhcp6(mac):
    return b"\x01" + mac[3:] + b"\0\x01\0\x0a\0\x03\0\x01" + mac + b"\0\x08\0\x02\0\0"


def dtls_hello(dice):
    hello = b"\xfe\xfd" + dice.randbytes(32) + b"\0\x08" + dice.randbytes(8) + b"\0\2\xc0\x2b\1\0"
    message = b"\1" + len(hello).to_bytes(3) + bytes(5) + len(hello).to_bytes(3) + hello
    return b"\x16\xfe\xfd" + bytes(8) + len(message).to_bytes(2) + message


def quic_initial(dice):
    first = bytes([0xC0 | dice.randrange(16)])
    return first + b"\0\0\0\1\x08" + dice.randbytes(8) + b"\x04" + dice.randbytes(300)


LEAKS = {
    "dhcpv6": (dhcp6(b"\xa0\xb1\xc2\xd3\xe4\xf5"), dhcp6(b"\x90\x91\x92\x93\x94\x95")),
    "ftp port": (b"PORT 10,1,1,1,195,80\r\n", b"PORT 10,2,7,9,201,13\r\n"),
    "ftp passive": tuple(
        b"227 Entering Passive Mode (10,%d,1,1,195,80)\r\n" % part for part in (1, 2)
    ),
    "cisco mac": (b"I am 0017.8824.76f1 here", b"I am 9410.3e1d.3765 here"),
    "escaped mac": (b"?a=00%3a17%3a88%3a24%3a76%3aff&b", b"?a=94%3a10%3a3e%3acd%3a37%3a65&b"),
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


def test_a_session_s_own_mac_addresses_are_masked_in_binary():
    def sent_by(mac):
        packet = wire.ip(
            wire.CLIENT, wire.SERVER, 17, wire.udp(4000, 5000, b"\xf0" + mac + b"\xf2")
        )
        return wire.session_table(wire.pcap([bytes(6) + mac + b"\x08\0" + packet], link=1))

    first, second = sent_by(b"\xa0\xb1\xc2\xd3\xe4\xf5"), sent_by(b"\x90\x91\x92\x93\x94\x95")
    assert views(first) == views(second)
    assert views(first, leaks=False) != views(second, leaks=False)


@pytest.mark.parametrize("settings", [[], ["capture.keep_headers=true"]], ids=str)
@pytest.mark.parametrize("header", [b"", *wire.PROXY_HEADERS])
def test_randoms_session_ids_key_shares_and_ciphertext_are_masked(header, settings):
    first, second = (
        [header + wire.client_hello("a.example"), b"\x17\x03\x03\0\4" + ciphertext]
        for ciphertext in (b"abcd", b"wxyz")
    )
    options = {"tcp": True, "settings": settings}
    assert seen(*first, **options) == seen(*second, **options)
    assert seen(*first, **options, random=False) != seen(*second, **options, random=False)


@pytest.mark.parametrize("opening", [dtls_hello, quic_initial])
def test_the_randoms_of_dtls_and_quic_are_masked(opening):
    first, second = (opening(random.Random(seed)) for seed in range(2))
    assert seen(first) == seen(second)
    assert seen(first, random=False) != seen(second, random=False)


NAMED = {
    "tls": wire.client_hello,
    "http": lambda name: b"GET / HTTP/1.1\r\nHost: %s\r\n\r\n" % name.encode(),
}


@pytest.mark.parametrize("protocol", NAMED)
def test_a_name_is_told_from_others_but_never_spelt_in_the_bytes(protocol):
    first, second = (
        [NAMED[protocol](f"cdn.{word}.example"), f"subject=*.{word.upper()}.example; ok".encode()]
        for word in ("secret", "hidden")
    )
    payload_and_heads = slice(784 + 600)
    assert b"secret" not in seen(*first, tcp=True)[payload_and_heads].lower()
    assert seen(*first, tcp=True)[payload_and_heads] != seen(*second, tcp=True)[payload_and_heads]
    assert seen(*first, tcp=True, server_name=True) == seen(*second, tcp=True, server_name=True)


SECRETS = {
    "ftp": b"USER anna\r\nPASS %s\r\n",
    "imap": b"a1 LOGIN anna %s\r\n",
    "smtp": b"AUTH PLAIN %s\r\n",
    "cookie": b"GET / HTTP/1.1\r\nCookie: theme=dark; id=%s\r\n\r\n",
    "set-cookie": b"HTTP/1.1 200 OK\r\nSet-Cookie: id=%s\r\n\r\n",
    "bearer": b"GET / HTTP/1.1\r\nauthorization: Bearer %s\r\n\r\n",
    "api key": b"GET / HTTP/1.1\r\nX-Api-Key: %s\r\n\r\n",
    "query": b"GET /login?a=1&password=%s&b=2 HTTP/1.1\r\n\r\n",
    "json": b'{"name": "anna", "access_token": "%s"}',
    "xml": b"<login><Password>%s</Password></login>",
    "url": b"DESCRIBE rtsp://anna:%s@camera/1 RTSP/1.0\r\n",
    "redis": b"*2\r\n$4\r\nAUTH\r\n$9\r\n%s\r\n",
    "snmp": b"\x30\x26\x02\x01\x01\x04\x09%s\xa0\x16",
    "ldap": b"\x30\x20\x02\x01\x01\x60\x1b\x02\x01\x03\x04\x04anna\x80\x09%s",
    "mqtt": b"\x10\x20\0\x04MQTT\x04\xc2\0\x3c\0\x01c\0\x04anna\0\x09%s",
    "postgresql": b"p\0\0\0\x0e%s\0",
    "socks": b"\x01\x04anna\x09%s",
}


@pytest.mark.parametrize("protocol", SECRETS)
def test_credentials_reach_neither_a_model_nor_a_data_set(protocol):
    table = wire.session_table(wire.pcap(wire.conversation(SECRETS[protocol] % b"bluemoose")))
    stored = without_secrets(table)
    assert b"moose" in bytes(table["payload"][0].as_py())
    assert b"moose" not in bytes(stored["payload"][0].as_py() + stored["heads"][0].as_py())
    assert b"moose" not in views(table, leaks=False, random=False)
    assert views(stored) == views(table)


def test_stored_sessions_are_masked_as_their_captures_are(sample_sessions):
    table = sample_sessions.rows.table
    direct, stored = (
        Sessions.from_table(each, MaskConfig()) for each in (table, without_secrets(table))
    )
    np.testing.assert_array_equal(stored.payload, direct.payload)
