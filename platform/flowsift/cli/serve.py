from typing import Annotated, Literal

from typer import Argument, Option

import flowsift
from flowsift.cli import options, printing


def serve(
    models: Annotated[
        list[str] | None,
        Argument(metavar="MODEL...", help="Model folders or MLflow URIs. NAME=MODEL renames one."),
    ] = None,
    port: Annotated[int, Option(help="0 picks a free one.")] = 8000,
    host: Annotated[
        str, Option(help="Anything but loopback needs a bearer token in FLOWSIFT_TOKEN.")
    ] = "127.0.0.1",
    layout: Annotated[
        Literal["together", "split"],
        Option(help="Experts beside the selector, or each as its own deployment."),
    ] = "together",
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Serve models, and `attacks`, over HTTP with Ray Serve, until interrupted."""

    def announce(result: printing.Result) -> None:
        served = ", ".join(result["models"]) or "/v1/attacks"
        line = f"Serving {served} at {result['url']} (Ctrl-C stops it)"
        printing.show(result, as_json, lambda _: [line])

    flowsift.serve(
        models or (),
        port=port,
        host=host,
        layout=layout,
        settings=settings or (),
        on_ready=announce,
    )
