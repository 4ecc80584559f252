"""Turns what earlier format versions stored into what the current one does.

Its numbers are those of their time. It imports none of today's, which may change.
"""

import hashlib
import re
from typing import Any

import numpy as np

Stored = tuple[dict[str, np.ndarray], Any]  # the weights, and the manifest's `training`


def upgrade(manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> Stored:
    steps, training = (_from_1, _from_2, _from_3), manifest["training"]
    for step in steps[manifest.get("format_version", len(steps) + 1) - 1 :]:
        arrays, training = step(arrays, training)
    return arrays, training


def _from_1(arrays: dict[str, np.ndarray], training: Any) -> Stored:
    """It knew a session if it lay within an example's reach. These arrays say the same."""
    examples = arrays["novelty/examples"]
    return arrays | {
        "novelty/examples": np.pad(examples, ((0, 0), (0, 1), (0, 0))),  # it kept no names
        "novelty/steady": np.zeros((len(examples), 32), np.uint64),
        "novelty/reach": (0.3 + arrays["novelty/reach"]).astype(np.float32),
        "novelty/name_factor": np.ones(1, np.float32),
        "novelty/limits": np.full(3, 1.00001, np.float32),
        "novelty/host_limit": np.zeros(1, np.float32),
    }, training


def _from_2(arrays: dict[str, np.ndarray], training: Any) -> Stored:
    """Confidence did not depend on whether a blend's members agreed."""
    return arrays | {"certainty": np.ones(3, np.float32)}, training


def _from_3(arrays: dict[str, np.ndarray], training: Any) -> Stored:
    """It masked less, had other tokens, and kept background servers by name."""
    marks = {
        found[0] + ("letter_grams" if found[1] == "name" else "without_openings"): np.ones(1, bool)
        for key in arrays
        if (found := re.match(r"(name|sizes)(#\d+)?/", key))
    }
    servers = [hashlib.sha256(name.encode()).hexdigest()[:16] for name in training["background"]]
    return arrays | marks | {"format_4_masks": np.zeros(1, bool)}, training | {
        "background": servers
    }
