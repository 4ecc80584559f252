"""Overlaps two stages of a stream on two cores."""

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")


def prefetched(items: Iterable[Item], ahead: int = 2) -> Iterator[Item]:
    """The same items, made on another thread while the caller works on the last one."""
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(ahead)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((True, item))
                if abandoned.is_set():
                    return
        except BaseException as error:
            ready.put((False, error))
        else:
            ready.put((False, None))

    threading.Thread(target=produce, daemon=True).start()
    try:
        while (entry := ready.get())[0]:
            yield entry[1]
        if entry[1]:
            raise entry[1]
    finally:
        abandoned.set()
        while not ready.empty():
            ready.get()
