"""`demo`: both methods, from the bundled sample to labels over HTTP."""

import logging
import os
import shlex
from collections import Counter
from pathlib import Path
from typing import Any

import flowsift
from flowsift.client import Client
from flowsift.config import home
from flowsift.errors import InputError
from flowsift.execution.connection import connected
from flowsift.inference.summary import UNKNOWN
from flowsift.io.storage import PathLike
from flowsift.workflows.train import train
from flowsift_serving.launch import SERVE_ENVIRONMENT, running, server_config

SAMPLE = Path(flowsift.__file__).parent / "sample"
# Each model's source, what that is, and a capture that is not in it.
_PARTS = {
    "apps": ("apps", "six programs that we recorded over loopback", "unseen.pcap.gz"),
    "ddos": (
        "flows.csv.xz",
        "a small flow table of our own making, from those programs and three simulated attacks",
        "flood.pcap.gz",
    ),
}

log = logging.getLogger("flowsift")


def _folder(output: PathLike | None) -> Path:
    if "://" in str(output):
        raise InputError(f"{output}: the demo needs a local folder")
    return Path(output or home() / "demo").absolute()


def demo(output: PathLike | None = None) -> dict[str, Any]:
    """Train both methods on the sample, serve them, classify with each, and find a flood."""
    os.environ.update(SERVE_ENVIRONMENT | dict(os.environ))  # Ray must start with it
    folder, models = _folder(output), {}
    with connected():
        for name, (source, description, _) in _PARTS.items():
            log.info("Training %s on %s", name, description)
            # One worker needs no worker group, which takes longer to start than this does to train.
            models[name] = train(
                SAMPLE / source, folder / name, settings={"cluster.workers": 1}
            ) | {"trained_on": description}
        log.info("Serving both")
        with (
            running(server_config([folder / name for name in models])) as url,
            Client(url) as client,
        ):
            for name, (_, _, capture) in _PARTS.items():
                rows = client.classify(name, SAMPLE / capture)
                labels = rows["label"].mask(rows["unknown"], UNKNOWN)
                models[name] |= {
                    "posted": capture,
                    "labels": dict(Counter(labels[labels != ""]).most_common()),
                }
            incidents = client.attacks(SAMPLE / "flood.pcap.gz").to_dict("records")
    apps, ddos, unseen = (
        shlex.quote(str(path))
        for path in (folder / "apps", folder / "ddos", SAMPLE / "unseen.pcap.gz")
    )
    commands = [
        f"classify {apps} {unseen} --explain",
        f"serve {apps} {ddos}",
        "ui",
        "attacks YOUR_CAPTURE",
        "train YOUR_CAPTURES -o my-model",
    ]
    following = [f"flowsift {command}" for command in commands]
    return {"models": models, "incidents": incidents, "next": following}
