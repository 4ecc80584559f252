import hmac
import itertools
import struct

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import wire
from wire import CLIENT, SERVER, conversation, pcap, sessions

HELLO = wire.client_hello("Files.Example.org")


def names(packets):
    return [row["server_name"] for row in sessions(pcap(packets))]


def words(text):
    return b"".join(bytes.fromhex(word) for word in text.split(","))


def sized(content, width):
    return len(content).to_bytes(width) + content


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_hello_in_segments_in_any_order(order):
    packets = conversation([HELLO[:3], HELLO[3:150], HELLO[150:]], b"ok")
    (row,) = sessions(pcap([*packets[:3], *(packets[3 + place] for place in order), *packets[6:]]))
    assert (row["server_name"], row["alpn"]) == ("files.example.org", "h2,http/1.1")
    assert row["ja4"] == sessions(pcap(conversation(HELLO)))[0]["ja4"] != ""


def test_a_hello_in_two_records():
    assert names(
        conversation(b"".join(HELLO[:3] + sized(part, 2) for part in (HELLO[5:60], HELLO[60:])))
    ) == ["files.example.org"]


def test_a_hello_after_starttls():
    assert names(conversation(b"STARTTLS\r\n", b"220 go\r\n", HELLO)) == ["files.example.org"]


@pytest.mark.parametrize("header", wire.PROXY_HEADERS)
@pytest.mark.parametrize("opening", [HELLO, b"GET / HTTP/1.1\r\nHost: files.example.org\r\n\r\n"])
def test_a_name_after_a_load_balancer_s_header(header, opening):
    assert names(conversation(header + opening)) == ["files.example.org"]


def over_rdp(port=3389):
    datagrams = b"\xff" * 4 + bytes(40), bytes.fromhex("0014c101f40164e064000100") + HELLO
    return [wire.ip(CLIENT, SERVER, 17, wire.udp(50000, port, each)) for each in datagrams]


def test_a_hello_in_rdp_over_udp():
    assert (names(over_rdp()), names(over_rdp(4000))) == (["files.example.org"], [""])


def test_ja4_of_the_example_in_its_specification():
    ciphers = words(
        "0a0a,1301,1302,1303,c02b,c02f,c02c,c030,cca9,cca8,c013,c014,009c,009d,002f,0035"
    )
    bodies = {
        "0000": sized(b"\0" + sized(b"a.example", 2), 2),
        "0010": sized(b"\x02h2", 2),
        "000d": sized(words("0403,0804,0401,0503,0805,0501,0806,0601"), 2),
        "002b": sized(words("1a1a,0304,0303"), 1),
    }
    kinds = [
        "2a2a",
        "001b",
        "0000",
        "0033",
        "0010",
        "4469",
        "0017",
        "002d",
        "000d",
        "0005",
        "0023",
        "0012",
        "002b",
        "ff01",
        "000b",
        "000a",
        "0015",
    ]
    extensions = b"".join(bytes.fromhex(kind) + sized(bodies.get(kind, b""), 2) for kind in kinds)
    message = b"\x01" + sized(
        b"\x03\x03" + bytes(33) + sized(ciphers, 2) + b"\x01\0" + sized(extensions, 2), 3
    )
    assert (
        sessions(pcap(conversation(b"\x16\x03\x01" + sized(message, 2))))[0]["ja4"]
        == "t13d1516h2_8daaf6152771_e5627efa2ab1"
    )


@pytest.mark.parametrize(
    ("request_", "name"),
    [
        (b"GET / HTTP/1.1\r\nAccept: */*\r\nHOST: Shop.example:8080\r\n\r\n", "shop.example"),
        ([b"POST /a HTTP/1.0\r\nHo", b"st:b.example\r\n\r\n"], "b.example"),
        (b"GET / HTTP/1.1\r\nHost: [2001:db8::1]:80\r\n\r\n", "2001:db8::1"),
        (b"POST / HTTP/1.1\r\n\r\n\nHost: in.the.body\r\n", ""),
        (b"GET / HTTP/1.1\r\nHost: cut.sho", ""),
    ],
)
def test_http_host(request_, name):
    assert names(conversation(request_)) == [name]


def initial(version, number, frames, first_id=b"\x83\x94\xc8\xf0\x3e\x51\x57\x08"):
    """A client's Initial packet, by RFC 9001 and RFC 9369."""
    salt, prefix = (
        ("38762cf7f55934b34d179ae6a4c80cadccbb7f0a", b"quic ")
        if version == 1
        else ("0dede3def700a6db819381be6e269dcbf9bd2ed9", b"quicv2 ")
    )

    def expand(secret, label, length):
        return hmac.digest(
            secret, struct.pack(">H", length) + sized(b"tls13 " + label, 1) + b"\0\1", "sha256"
        )[:length]

    secret = expand(hmac.digest(bytes.fromhex(salt), first_id, "sha256"), b"client in", 32)
    key, iv, hp = (
        expand(secret, prefix + label, length)
        for label, length in ((b"key", 16), (b"iv", 12), (b"hp", 16))
    )
    assert key.hex() == (
        "1f369613dd76d5467730efcbe3b1a22d" if version == 1 else "8b1a0bc121284290a29e0971b5cd045d"
    )  # the RFCs' vectors
    frames = frames.ljust(1200, b"\0")
    header = (
        bytes([0xC0 if version == 1 else 0xD0])
        + version.to_bytes(4)
        + sized(first_id, 1)
        + b"\0\0"
        + (0x4000 | len(frames) + 17).to_bytes(2)
    )
    sealed = AESGCM(key).encrypt(
        (int.from_bytes(iv) ^ number).to_bytes(12), frames, header + bytes([number])
    )
    mask = Cipher(algorithms.AES(hp), modes.ECB()).encryptor().update(sealed[3:19])
    packet = bytes([header[0] ^ mask[0] & 15]) + header[1:] + bytes([number ^ mask[1]]) + sealed
    return wire.ip(CLIENT, SERVER, 17, wire.udp(50000, 443, packet))


def crypto(start, stop=None):
    piece = HELLO[5:][start:stop]
    return b"\x06" + (0x4000 | start).to_bytes(2) + (0x4000 | len(piece)).to_bytes(2) + piece


@pytest.mark.parametrize("version", [1, 0x6B3343CF])
def test_quic_initials_in_any_order(version):
    packets = [
        initial(version, 1, crypto(200)),
        initial(version, 0, b"\x01" + crypto(90, 200) + bytes(9) + crypto(0, 90)),
    ]
    (row,) = sessions(pcap(packets))
    assert (row["server_name"], row["ja4"][:4]) == ("files.example.org", "q13d")


def test_a_damaged_initial_gives_a_session_without_a_name():
    assert names([initial(1, 0, crypto(0))[:-1] + b"\0"]) == [""]
