import os
import subprocess
import sys

from helpers import ROOT


def test_damaged_captures_cause_no_crash_hang_or_stray_read(tmp_path):
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, ROOT / "tests/fuzz_captures.py", "1500"],
        env=checked,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert "1500 rounds passed" in done.stdout, done.stderr
