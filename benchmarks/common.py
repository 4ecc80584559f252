"""Data, peers, timing and reporting for the benchmarks."""

import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("FLOWSIFT_DATA") or ROOT.parent / "shared" / "data")
SCRATCH = ROOT / "scratch"
FLOWSIFT = Path(sys.executable).with_name("flowsift")
SCRATCH.mkdir(exist_ok=True)
os.environ["FLOWSIFT_HOME"] = str(SCRATCH / "home")
os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # as the command does, for a busy machine


def captures(archive):
    """The folder that an archive of the public data unpacks to."""
    folder = SCRATCH / Path(archive).name
    if not folder.exists():
        with tarfile.open(DATA / "captures" / f"{archive}.tar.xz") as tar:
            tar.extractall(folder, filter="data")
    return folder


def peer_python():
    python = SCRATCH / "peers/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", SCRATCH / "peers"], check=True)
        requirements = ROOT / "benchmarks/peers.txt"
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
    return python


def whole_command(*command, runs=1):
    """The least wall seconds over `runs`, and the peak MB of the largest process."""
    seconds, log = [], SCRATCH / "command.log"
    for _ in range(runs):
        # GNU time, because a child of this process would start with this process's peak.
        timed = ["/usr/bin/time", "-f", "%M", *map(str, command)]
        with log.open("w") as errors:
            start = time.perf_counter()
            status = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=errors).returncode
        seconds.append(time.perf_counter() - start)
        assert status == 0, log.read_text()
    return min(seconds), int(log.read_text().split()[-1]) / 1024


def fastest(work, runs=5):
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def report(name, value, *, at_least=None, at_most=None):
    target = ""
    if at_least is not None or at_most is not None:
        holds = value >= at_least if at_most is None else value <= at_most
        bound = f">= {at_least}" if at_most is None else f"<= {at_most}"
        target = f"  (target {bound}: {'met' if holds else 'MISSED'})"
    print(f"{name}: {f'{value:.5g}' if isinstance(value, float) else value}{target}", flush=True)


def run_parts(*parts):
    """Run the functions named on the command line, or all."""
    for part in parts:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
