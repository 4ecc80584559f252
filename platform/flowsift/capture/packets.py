"""Reads a capture as batches of decoded packets, in bounded memory."""

import logging
import select
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from flowsift.capture.clock import Clock
from flowsift.capture.containers import Container, is_capture
from flowsift.capture.decode import decode
from flowsift.capture.fragments import Defragmenter
from flowsift.capture.record import OTHER_PROTOCOL, PACKET, STATUS_REASONS, UNKNOWN_LINK
from flowsift.capture.repeats import Repeats
from flowsift.errors import InputError
from flowsift.io.inputs import DECOMPRESSION_ERRORS, Input

BATCH_PACKETS = 8192
CHUNK_BYTES = 2 << 20
_PAUSE_S = 0.5  # how long a pipe may keep us waiting before what has arrived is handed on

log = logging.getLogger(__name__)


@dataclass
class PacketCounts:
    """What became of a capture's packets."""

    packets: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def warn(self, file: str, text: str) -> None:
        """Log it, and keep it for a caller who cannot see the log."""
        log.warning("%s: %s", file, text)
        self.warnings.append(f"{file}: {text}")

    def skip(self, reason: str, count: int) -> None:
        if count:
            self.skipped[reason] += int(count)

    def add(self, other: "PacketCounts") -> None:
        self.packets += other.packets
        self.skipped += other.skipped
        self.warnings += other.warnings

    def why_empty(self) -> str:
        if not self.packets:
            return "it holds no packets"
        reasons = ", ".join(f"{reason}: {count}" for reason, count in self.skipped.most_common())
        return f"none of its {self.packets} packets can be used ({reasons})"


@dataclass
class Batch:
    """Packets and the bytes that they point into, valid until the next batch."""

    file: str
    data: np.ndarray
    packets: np.ndarray
    paused: bool = False  # the source is a pipe, and has no more for now


Onlooker = Callable[[Batch], None]  # is shown each batch before its fragments are joined


def read_packets(
    parts: Iterable[Input],
    tally: PacketCounts,
    *,
    other_protocols: bool,
    join: bool = True,
    onlooker: Onlooker | None = None,
) -> Iterator[Batch]:
    """A recording's TCP and UDP packets, with other IP protocols if asked. The rest are counted."""
    clock, repeats, fragments = Clock(), Repeats(), Defragmenter()

    def counted(batch: Batch) -> Iterator[Batch]:
        """In parts, if fragments that had waited make it too long."""
        _count(batch.packets, tally, other_protocols)
        while len(batch.packets) > BATCH_PACKETS:
            yield Batch(batch.file, batch.data, batch.packets[:BATCH_PACKETS])
            batch.packets = batch.packets[BATCH_PACKETS:]
        yield batch

    for source in parts:
        before = tally.packets
        for batch in _read_frames(source, tally):
            has_fragments = decode(batch.data, batch.packets) > 0
            repeats.mark(batch.data, batch.packets)
            for notice in clock.steady(batch.packets, tally.packets - before):
                tally.warn(source.name, notice)
            tally.packets += len(batch.packets)
            if onlooker:
                onlooker(batch)
            if join and (has_fragments or fragments.is_waiting):
                batch.data, batch.packets = fragments.join(batch.data, batch.packets)
            yield from counted(batch)
    if fragments.is_waiting:
        yield from counted(Batch(source.name, *fragments.give_up()))


def _read_frames(source: Input, tally: PacketCounts) -> Iterator[Batch]:
    head = source.head()
    if not is_capture(head):
        cause = "not a capture (pcap, pcapng or snoop)" if head else "the file is empty"
        raise InputError(f"{source.name}: {cause}")
    container = Container(source.name)
    buffer, records = np.empty(CHUNK_BYTES, np.uint8), np.zeros(BATCH_PACKETS, PACKET)
    held, ended = 0, False
    while not ended:
        if held == len(buffer):  # one record is longer; the container has checked its length
            buffer = np.concatenate([buffer, buffer])
        held, ended = _fill(source, buffer, held)
        at, count = 0, BATCH_PACKETS
        while count == BATCH_PACKETS:
            count, at = container.index(buffer[:held], at, records)
            paused = count < BATCH_PACKETS and not ended and held < len(buffer)
            yield Batch(source.name, buffer[:held], records[:count], paused)
        buffer[: held - at] = buffer[at:held]
        held -= at
    if not container.started and not head.startswith(b"snoop"):
        raise InputError(f"{source.name}: the capture ends inside its file header")
    if held and container.started:
        tally.packets += 1
        tally.skip("last record cut short", 1)
        tally.warn(source.name, "the last record is cut short, and was left out")


def _count(packets: np.ndarray, tally: PacketCounts, other_protocols: bool) -> None:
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
