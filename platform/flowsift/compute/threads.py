"""Spreads work over this machine's cores."""

import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

Part = TypeVar("Part")
Item = TypeVar("Item")


def threads() -> int:
    """Cores to use. Ray tells a task its share through OMP_NUM_THREADS."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("OMP_NUM_THREADS") or usable or 1)


def in_parallel(work: Callable[[slice], Part], rows: int, chunk: int) -> Sequence[Part]:
    """`work` on each run of `chunk` rows. It should mostly release the interpreter's lock."""
    parts = [slice(start, min(start + chunk, rows)) for start in range(0, max(rows, 1), chunk)]
    if len(parts) == 1 or threads() == 1:
        return [work(part) for part in parts]
    return list(_pool(threads()).map(work, parts))


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size)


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
