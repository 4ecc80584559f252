"""Reads a capture as batches of decoded packets, in bounded memory."""

import logging
import select
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from flowsift.capture.containers import Container, is_capture
from flowsift.capture.decode import decode
from flowsift.capture.fragments import Defragmenter
from flowsift.capture.record import OTHER_PROTOCOL, PACKET, STATUS_REASONS, UNKNOWN_LINK
from flowsift.errors import InputError
from flowsift.storage import DECOMPRESSION_ERRORS, Input

BATCH_PACKETS = 8192
CHUNK_BYTES = 2 << 20
_PAUSE_S = 0.5  # how long a pipe may keep us waiting before what has arrived is handed on

log = logging.getLogger(__name__)


@dataclass
class Tally:
    """What became of a capture's packets."""

    packets: int = 0
    skipped: Counter[str] = field(default_factory=Counter)

    def skip(self, reason: str, count: int) -> None:
        if count:
            self.skipped[reason] += int(count)

    def add(self, other: "Tally") -> None:
        self.packets += other.packets
        self.skipped += other.skipped

    def why_empty(self) -> str:
        if not self.packets:
            return "it holds no packets"
        reasons = ", ".join(f"{reason}: {count}" for reason, count in self.skipped.most_common())
        return f"none of its {self.packets} packets can be used ({reasons})"


@dataclass
class Batch:
    """Packets and the bytes that they point into, valid until the next batch."""

    data: np.ndarray
    packets: np.ndarray
    paused: bool = False  # the source is a pipe, and has no more for now


def read_packets(source: Input, tally: Tally, *, other_protocols: bool) -> Iterator[Batch]:
    """Batches of TCP and UDP packets, with other IP protocols if asked. The rest are counted."""
    head = source.head()
    if not is_capture(head):
        cause = "not a capture (pcap, pcapng or snoop)" if head else "the file is empty"
        raise InputError(f"{source.name}: {cause}")
    container, fragments = Container(source.name), Defragmenter()
    buffer, records = np.empty(CHUNK_BYTES, np.uint8), np.zeros(BATCH_PACKETS, PACKET)
    held, ended = 0, False
    while not ended:
        if held == len(buffer):  # one record is longer; the container has checked its length
            buffer = np.concatenate([buffer, buffer])
        held, ended = _fill(source, buffer, held)
        at, count = 0, BATCH_PACKETS
        while count == BATCH_PACKETS:
            count, at = container.index(buffer[:held], at, records)
            packets = records[:count]
            decode(buffer[:held], packets)
            data = fragments.join(buffer[:held], packets)
            _count(packets, tally, other_protocols)
            paused = count < BATCH_PACKETS and not ended and held < len(buffer)
            yield Batch(data, packets, paused)
        buffer[: held - at] = buffer[at:held]
        held -= at
    tally.skip("fragment of an incomplete datagram", fragments.unjoined)
    if not container.started and not head.startswith(b"snoop"):
        raise InputError(f"{source.name}: the capture ends inside its file header")
    if held and container.started:
        tally.packets += 1
        tally.skip("last record cut short", 1)
        log.warning("%s: the last record is cut short, and was left out", source.name)


def _count(packets: np.ndarray, tally: Tally, other_protocols: bool) -> None:
    tally.packets += len(packets)
    for status, count in enumerate(np.bincount(packets["status"]).tolist()):
        if status == UNKNOWN_LINK and count:
            for link, share in Counter(packets["link"][packets["status"] == status]).items():
                tally.skip(f"{STATUS_REASONS[status]} {link}", share)
        elif status in STATUS_REASONS and not (other_protocols and status == OTHER_PROTOCOL):
            tally.skip(STATUS_REASONS[status], count)


def _fill(source: Input, buffer: np.ndarray, held: int) -> tuple[int, bool]:
    """Read until the buffer is full, the input ends or a pipe pauses. Says whether it ended."""
    view, deadline = buffer.data, time.monotonic() + _PAUSE_S
    try:
        while held < len(buffer):
            if source.piped:
                # Bytes that `head` left in the stream's own buffer are invisible to `select`.
                wait = deadline - time.monotonic()
                if source.drained and (
                    wait <= 0 or not select.select([source.stream], [], [], wait)[0]
                ):
                    break
                piece = source.stream.read1(len(buffer) - held)
                source.drained, count = True, len(piece)
                view[held : held + count] = piece
            else:
                count = source.stream.readinto1(view[held:])
            if not count:
                return held, True
            held += count
    except EOFError:
        log.warning("%s: the compressed stream is cut short", source.name)
        return held, True
    except (OSError, *DECOMPRESSION_ERRORS) as error:
        raise InputError(f"{source.name}: cannot be read: {error}") from error
    return held, False
