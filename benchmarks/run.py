"""Runs every benchmark, each in a process of its own. It takes about two hours on two cores."""

import subprocess
import sys
from pathlib import Path

SCRIPTS = (
    "commands",
    "reading",
    "against_tshark",
    "elm",
    "attacks",
    "ensemble",
    "context",
    "logs",
    "serving",
    "search",
    "device",
)

if __name__ == "__main__":
    for name in sys.argv[1:] or SCRIPTS:
        print(f"\n== {name}", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
