"""Paths, and running the command as a user does."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

import flowsift
from flowsift.tracking.store import search_runs

ROOT = Path(__file__).parents[1]
SAMPLE = Path(flowsift.__file__).parent / "sample"
DATA = Path(os.environ.get("FLOWSIFT_DATA") or ROOT.parent / "shared" / "data")
BIN = Path(sys.executable).parent
QUICK_ELM = [
    "elm.polish_steps=600",
    "elm.swarm.iterations=4",
    "elm.swarm.particles=6",
    "elm.selection.keep=1",
]

needs_data = pytest.mark.skipif(
    not DATA.exists(), reason="the public data sets are absent; FLOWSIFT_DATA names their folder"
)


def unpacked(archive, folder):
    with tarfile.open(DATA / "captures" / archive) as tar:
        tar.extractall(folder, filter="data")
    return folder


def command(*arguments):
    return [sys.executable, "-m", "flowsift", *map(str, arguments)]


def as_options(settings):
    return [part for setting in settings for part in ("-s", setting)]


def run(*arguments, **options):
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=400, **options
    )


def run_json(*arguments, **options):
    done = run(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def answers(url):
    try:
        return httpx.get(url, timeout=20).status_code in (200, 403)
    except httpx.TransportError:
        return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_all(processes):
    for process in filter(is_alive, processes):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def mlflow_runs(condition=""):

    return search_runs(condition)


@contextmanager
def open_browser():
    """Playwright, driving the system's Chromium."""
    from playwright.sync_api import sync_playwright

    path = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not path:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=path, args=flags)
