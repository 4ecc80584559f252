from typing import Annotated

from typer import Option

import flowsift
from flowsift.cli import options, printing


def ui(
    port: Annotated[int, Option(min=1, help="The port, on loopback.")] = 5000,
    as_json: options.Json = False,
) -> None:
    """Open MLflow's UI on flowsift's store, until interrupted."""
    flowsift.ui(
        port,
        on_start=lambda result: printing.show(
            result,
            as_json,
            lambda _: [f"MLflow's UI is starting at {result['url']} (Ctrl-C stops it)"],
        ),
    )
