"""Lets Ctrl-C end an input that has no end of its own, so that the rows read so far are kept."""

import logging
import os
import select
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from flowsift.errors import InputError

Item = TypeVar("Item")
STDIN = "-"
# Ctrl-C reaches the whole pipeline, and a writer such as tcpdump then empties its own buffer.
_GRACE_S = 0.5
_MOST_GRACE_BYTES = 4 << 20

log = logging.getLogger(__name__)
_open_streams: set[int] = set()
_interrupted_at: float | None = None


def is_stream(path: str) -> bool:
    """Whether this is a pipe or a device."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


@contextmanager
def ending_streams(inputs: Iterable[str]) -> Iterator[None]:
    """If any input is a stream, a first Ctrl-C or SIGTERM ends the streams, and a second aborts."""
    global _interrupted_at
    has_stream = any(name == STDIN or is_stream(name) for name in inputs)
    numbers = (signal.SIGINT, signal.SIGTERM) if has_stream else ()
    handlers = {number: signal.signal(number, _on_signal) for number in numbers}
    try:
        yield
    finally:
        _interrupted_at = None
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def interruptible(descriptor: int) -> Iterator[None]:
    """Marks an open stream as one that an interrupt ends."""
    _open_streams.add(descriptor)
    try:
        if _interrupted_at:
            _end(descriptor)
        yield
    finally:
        _open_streams.discard(descriptor)


def until_interrupted(items: Iterable[Item]) -> Iterator[Item]:
    """An interrupt may leave a stream empty or cut short, which must not cost the earlier rows."""
    has_rows = False
    try:
        for item in items:
            has_rows = True
            yield item
    except InputError as error:
        if not _interrupted_at:
            raise
        if not has_rows:
            raise KeyboardInterrupt from None
        log.warning("%s", error)


def _on_signal(*_: object) -> None:
    global _interrupted_at
    if not _interrupted_at:
        _interrupted_at = time.monotonic()
        for descriptor in list(_open_streams):
            _end(descriptor)
    elif time.monotonic() - _interrupted_at > _GRACE_S:  # `timeout` sends each signal twice
        raise KeyboardInterrupt


def _end(descriptor: int) -> None:
    """Put a pipe in the stream's place that holds its last bytes. Readers see an ordinary end."""
    stream = os.dup(descriptor)
    reader, writer = os.pipe()
    os.dup2(reader, descriptor)
    os.close(reader)
    threading.Thread(target=_pass_last_bytes, args=(stream, writer), daemon=True).start()


def _pass_last_bytes(stream: int, writer: int) -> None:
    with suppress(OSError), open(stream, "rb", 0) as source, open(writer, "wb") as sink:
        log.info("Finishing the rows that were read. Ctrl-C again abandons them.")
        last = bytearray()
        deadline = time.monotonic() + _GRACE_S
        while select.select([source], [], [], max(deadline - time.monotonic(), 0))[0]:
            last += (piece := source.read(_MOST_GRACE_BYTES))
            if not piece or len(last) >= _MOST_GRACE_BYTES or time.monotonic() > deadline:
                break
        sink.write(last)
