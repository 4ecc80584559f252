"""Carries a QUIC server's name over to the new port or address that NAT gives its client."""

from collections.abc import Iterable

ID_REACH = 48  # bytes at the start of a datagram, which hold its connection ids
_SHORTEST_ID, _LONGEST_ID = 4, 20
_MOST_IDS = 1 << 17


class QuicNames:
    """The names of recent connections, by their server and each id that their handshake showed."""

    def __init__(self) -> None:
        self._names: dict[bytes, bytes] = {}
        self._lengths: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._names)

    def remember(self, server: bytes, datagrams: Iterable[bytes], name: bytes) -> None:
        for datagram in datagrams:
            if len(datagram) == ID_REACH and datagram[0] & 0x80 and datagram[5] <= _LONGEST_ID:
                at = 6 + datagram[5]
                for ident in (datagram[6:at], datagram[at + 1 : at + 1 + datagram[at]]):
                    if _SHORTEST_ID <= len(ident) <= _LONGEST_ID:
                        self._names[server + ident] = name
                        self._lengths.add(len(ident))
        if len(self._names) > _MOST_IDS:
            self._names = dict(list(self._names.items())[_MOST_IDS // 2 :])

    def find(self, server: bytes, datagram: bytes) -> bytes | None:
        """A short header does not say how long its id is, so each known length is tried."""
        for length in sorted(self._lengths, reverse=True):
            if name := self._names.get(server + datagram[1 : 1 + length]):
                return name
        return None
