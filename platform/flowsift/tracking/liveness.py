"""Tells whether the process behind a run still exists."""

import os
import socket
import sys
from typing import Any

from flowsift.tracking.store import client, search_runs

PROCESS_TAG = "flowsift.process"


def process_identity(pid: int) -> str:
    """What tells a process from every other on this machine, or "" if it is gone."""
    import psutil

    try:
        space = os.readlink("/proc/self/ns/pid") if sys.platform == "linux" else ""
        process = psutil.Process(pid)
        identity = f"{socket.gethostname()}{space} {pid} {process.create_time():.0f}"
        return "" if process.status() == psutil.STATUS_ZOMBIE else identity
    except (psutil.Error, OSError):
        return ""


def _is_alive(run: Any) -> bool | None:
    """Whether the run's process still exists, or None if it was on another machine."""
    here = process_identity(os.getpid()).partition(" ")[0]
    machine, _, rest = run.data.tags.get(PROCESS_TAG, "").partition(" ")
    return bool(process_identity(int(rest.split()[0]))) if machine and machine == here else None


def is_in_use(run: Any) -> bool:
    return run.info.status == "RUNNING" and bool(_is_alive(run))


def end_abandoned_runs() -> None:
    """A process that was killed outright could not end its runs."""
    for run in search_runs("attributes.status = 'RUNNING'"):
        if _is_alive(run) is False:
            client().update_run(run.info.run_id, "KILLED")
