"""Recovers the ClientHello from the first datagrams of a QUIC or DTLS client."""

import hmac
import struct
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from flowsift.capture.hello import DTLS, NAME_BYTES, QUIC, read_client_hello
from flowsift.compute.kernels import Record

_V2, _Q050, _T050, _T051 = 0x6B3343CF, 0x51303530, 0x54303530, 0x54303531
_DRAFT, _GREASE = 0xFF000000, 0x0A0A0A0A
# The salt of the Initial keys, by QUIC version (RFC 9001, RFC 9369, and what came before).
_SALTS = {
    version: bytes.fromhex(salt)
    for salt, versions in {
        "38762cf7f55934b34d179ae6a4c80cadccbb7f0a": (1, _DRAFT + 33, _DRAFT + 34),
        "0dede3def700a6db819381be6e269dcbf9bd2ed9": (_V2,),
        "afbfec289993d24c9e9786f19c6111e04390a899": (*range(_DRAFT + 29, _DRAFT + 33), _GREASE),
        "c3eef712c72ebb5a11a7d2432bb46365bef9f502": (
            *range(_DRAFT + 23, _DRAFT + 29),
            0xFACEB002,
            0xFACEB00E,
        ),
        "7fbcdb0e7c66bbe9193a96cd21519ebd7a02644a": (_DRAFT + 21, _DRAFT + 22, 0xFACEB001),
        "504574efd066fe2f9d945cfcdbd3a7f0d3b56b45": (_Q050,),
        "7ff579e5acd072915580304c43a2367c60488310": (_T050,),
        "7a4edef4e7ccee5fa4506c19124fc8ccda6e033d": (_T051,),
    }.items()
    for version in versions
}
_UNPARSABLE = (IndexError, ValueError, struct.error)


def read_datagram_hello(datagrams: list[bytes], hello: Record) -> None:
    """Fill `hello` from a client's datagrams, which may be repeated, reordered or damaged."""
    is_dtls = datagrams[0][:2] == b"\x16\xfe"
    pieces: dict[int, bytes] = {}
    message, connection_ids = b"", list[bytes]()
    for datagram in datagrams:
        with suppress(*_UNPARSABLE):
            found = _dtls_pieces(datagram) if is_dtls else _quic_pieces(datagram, connection_ids)
            for offset, piece in found:
                pieces.setdefault(offset, piece)
        message = _join(pieces)
        if len(message) >= 4 + int.from_bytes(message[1:4]):
            break
    if message[:1] == b"\x01":
        data = np.frombuffer(bytearray(message), np.uint8)
        read_client_hello(data, 0, len(data), DTLS if is_dtls else QUIC, hello)
        return
    with suppress(*_UNPARSABLE):
        name = _google_quic_name(message or b"".join(datagrams))[:NAME_BYTES]
        if name.isascii() and name.decode().isprintable():
            hello["name"][: len(name)], hello["name_length"] = list(name.lower()), len(name)


def _join(pieces: dict[int, bytes]) -> bytes:
    joined = b""
    for offset, piece in sorted(pieces.items()):
        if offset <= len(joined):
            joined += piece[len(joined) - offset :]
    return joined


def _dtls_pieces(datagram: bytes) -> Iterator[tuple[int, bytes]]:
    while datagram[:2] == b"\x16\xfe":
        end = 13 + int.from_bytes(datagram[11:13])
        if datagram[13] == 1:
            yield 0, datagram[13:17]
            yield 4 + int.from_bytes(datagram[19:22]), datagram[25:end]
        datagram = datagram[end:]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    length = 1 << (data[at] >> 6)
    return int.from_bytes(data[at : at + length]) & (1 << 8 * length - 2) - 1, at + length


def _quic_pieces(datagram: bytes, connection_ids: list[bytes]) -> Iterator[tuple[int, bytes]]:
    while datagram and datagram[0] & 0x80:
        version = int.from_bytes(datagram[1:5])
        if version not in _SALTS or datagram[0] >> 4 & 3 != (version == _V2):
            return
        at = 6 + datagram[5]
        # Keys come from the first destination id, which later Initials no longer carry.
        if datagram[6:at] not in connection_ids:
            connection_ids.append(datagram[6:at])
        token_length, at = _varint(datagram, at + 1 + datagram[at])
        length, at = _varint(datagram, at + token_length)
        for connection_id in connection_ids:
            with suppress(InvalidTag):
                frames = _decrypt(datagram[: at + length], at, version, connection_id)
                yield from _crypto_frames(frames, 8 if version in (_Q050, _T050, _T051) else 6)
                break
        datagram = datagram[at + length :]


def _expand(secret: bytes, label: bytes, length: int) -> bytes:
    """TLS 1.3's HKDF-Expand-Label, for one block and no context."""
    info = bytes([0, length, 6 + len(label)]) + b"tls13 " + label + b"\0\1"
    return hmac.digest(secret, info, "sha256")[:length]


def _decrypt(packet: bytes, number_at: int, version: int, connection_id: bytes) -> bytes:
    secret = _expand(hmac.digest(_SALTS[version], connection_id, "sha256"), b"client in", 32)
    prefix = b"quicv2 " if version == _V2 else b"quic "
    masker = Cipher(algorithms.AES(_expand(secret, prefix + b"hp", 16)), modes.ECB()).encryptor()
    mask = masker.update(packet[number_at + 4 : number_at + 20])
    first = packet[0] ^ mask[0] & 0x0F
    width = (first & 3) + 1
    body = number_at + width
    number = int.from_bytes(packet[number_at:body]) ^ int.from_bytes(mask[1 : 1 + width])
    nonce = (int.from_bytes(_expand(secret, prefix + b"iv", 12)) ^ number).to_bytes(12)
    header = bytes([first]) + packet[1:number_at] + number.to_bytes(width)
    return AESGCM(_expand(secret, prefix + b"key", 16)).decrypt(nonce, packet[body:], header)


def _crypto_frames(frames: bytes, crypto: int) -> Iterator[tuple[int, bytes]]:
    while frames := frames.lstrip(b"\0\1"):  # PADDING and PING
        if frames[0] == crypto:
            offset, at = _varint(frames, 1)
            length, at = _varint(frames, at)
            yield offset, frames[at : at + length]
            at += length
        elif frames[0] in (2, 3):  # ACK
            ranges, at = _varint(frames, _varint(frames, _varint(frames, 1)[1])[1])
            for _ in range(1 + 2 * ranges + 3 * (frames[0] == 3)):
                at = _varint(frames, at)[1]
        else:
            return
        frames = frames[at:]


def _google_quic_name(data: bytes) -> bytes:
    """The SNI tag of a CHLO, with which Google's QUIC opened before it used TLS."""
    at = data.index(b"CHLO")
    values = at + 8 + 8 * struct.unpack_from("<H", data, at + 4)[0]
    start = 0
    for tag, end in struct.iter_unpack("<4sI", data[at + 8 : values]):
        if tag == b"SNI\0" and values + end <= len(data):
            return data[values + start : values + end]
        start = end
    return b""
