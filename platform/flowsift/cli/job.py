"""Runs a command inside a Ray job."""

import os
import sys
from pathlib import Path

import psutil

from flowsift.cli.main import BAD_INPUT, main

_THREADS = "OMP_NUM_THREADS"


def run_as_job(command: str) -> None:
    """A job starts in a copy of the working directory, which Ray deletes afterwards. So a relative
    output is written under the directory that the node's Ray was started from."""
    _take_every_core()
    arguments = sys.argv[1:]
    if "runtime_resources" in Path.cwd().parts:
        for place, argument in enumerate(arguments):
            option, equals, value = argument.partition("=")
            if place and arguments[place - 1] in ("-o", "--output"):
                arguments[place] = _lasting(argument)
            elif equals and option == "--output":
                arguments[place] = f"{option}={_lasting(value)}"
    main([command, *arguments])


def _take_every_core() -> None:
    """Ray gives a job's driver one thread. A count that the job or the node sets stands."""
    job, raylet = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR"), _raylet()
    if job and raylet and _THREADS not in job and _THREADS not in raylet.environ():
        given = int(os.environ.pop(_THREADS, 1))  # before NumPy is imported, which reads it once
        import joblib

        os.environ[_THREADS] = str(given if given > 1 else joblib.cpu_count())  # heeds cgroups


def _raylet() -> psutil.Process | None:
    return next((each for each in psutil.Process().parents() if each.name() == "raylet"), None)


def _lasting(output: str) -> str:
    if "://" in output or output == "-" or os.path.isabs(os.path.expanduser(output)):
        return output
    raylet = _raylet()
    if raylet is None:
        print(
            f"flowsift: {output}: a job's output needs an absolute path or a URI", file=sys.stderr
        )
        sys.exit(BAD_INPUT)
    return os.path.join(raylet.cwd(), output)
