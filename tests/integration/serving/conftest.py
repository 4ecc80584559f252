import json
import shutil
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest

from helpers import as_options, command, family, is_alive, kill_all


@contextmanager
def served(*arguments, **options):
    process = subprocess.Popen(
        command("serve", *arguments, "--port", 0, "--json"),
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )
    try:
        url = json.loads(process.stdout.readline())["url"]
        with httpx.Client(base_url=url.replace("0.0.0.0", "127.0.0.1"), timeout=60) as http:
            yield SimpleNamespace(url=url, http=http, pid=process.pid)
    finally:
        started = family(process.pid)
        process.send_signal(signal.SIGTERM)
        status, left = process.wait(60), list(filter(is_alive, started))
        kill_all(started)
    assert (status, left) == (0, [])


@pytest.fixture(scope="session")
def serve():
    return served


@pytest.fixture(scope="module")  # an idle Ray would slow every later test
def server(apps, ddos, devices, tmp_path_factory):
    """The models, and `swapped`, a folder that tests may change."""
    swapped = shutil.copytree(ddos["model"], tmp_path_factory.mktemp("served") / "swapped")
    limits = as_options(
        [
            "limits.body_mb=4",
            "limits.rows=3000",
            "limits.queue=40",
            "limits.silence_s=3",
            "reload_s=0.2",
        ]
    )
    with served(apps["model"], ddos["model"], devices / "devices", swapped, *limits) as started:
        started.swapped = swapped
        yield started
