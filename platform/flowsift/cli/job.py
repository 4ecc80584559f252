"""Runs a command inside a Ray job."""

import os
import sys
from pathlib import Path

from flowsift.cli.main import BAD_INPUT, main


def run_as_job(command: str) -> None:
    """A job starts in a copy of the working directory, which Ray deletes afterwards. So a relative
    output is written under the directory that the node's Ray was started from."""
    arguments = sys.argv[1:]
    if "runtime_resources" in Path.cwd().parts:
        for place, argument in enumerate(arguments):
            option, equals, value = argument.partition("=")
            if place and arguments[place - 1] in ("-o", "--output"):
                arguments[place] = _lasting(argument)
            elif equals and option == "--output":
                arguments[place] = f"{option}={_lasting(value)}"
    main([command, *arguments])


def _lasting(output: str) -> str:
    if "://" in output or output == "-" or os.path.isabs(os.path.expanduser(output)):
        return output
    import psutil

    raylet = next(
        (parent for parent in psutil.Process().parents() if parent.name() == "raylet"), None
    )
    if raylet is None:
        print(
            f"flowsift: {output}: a job's output needs an absolute path or a URI", file=sys.stderr
        )
        sys.exit(BAD_INPUT)
    return os.path.join(raylet.cwd(), output)
