"""Turns what earlier format versions stored into what the current one does."""

from typing import Any

import numpy as np

from flowsift.data.background import digest
from flowsift.ensemble.novelty import EDGE
from flowsift.ensemble.routing import Accord
from flowsift.ensemble.sketches import LEAST_DISTANCE, WORDS
from flowsift.experts.base import State


def session_novelty_from_1(arrays: State) -> State:
    """Version 1 knew a session if it lay within an example's reach. These arrays say the same."""
    examples = arrays["examples"]
    return {
        "examples": np.pad(examples, ((0, 0), (0, 1), (0, 0))),  # it kept no names
        "steady": np.zeros((len(examples), WORDS), np.uint64),
        "reach": (LEAST_DISTANCE + arrays["reach"]).astype(np.float32),
        "starts": arrays["starts"],
        "name_factor": np.ones(1, np.float32),
        "limits": np.full(3, EDGE, np.float32),
        "host_limit": np.zeros(1, np.float32),
    }


def ensemble_from_2(arrays: State) -> State:
    """Up to version 2, confidence did not depend on whether a blend's members agreed."""
    return arrays | {"certainty": np.ones(len(Accord), np.float32)}


def ensemble_from_3(arrays: State, novelty: State, experts: list[str]) -> tuple[State, State]:
    """Up to version 3, models read more of the payload, and names by their letter n-grams."""
    spelling = [name for name in experts if name.partition("#")[0] == "name"]
    marks = {f"{name}/letter_grams": np.ones(1, bool) for name in spelling}
    return (
        arrays | marks | {"format_4_masks": np.zeros(1, bool)},
        novelty | {"letter_grams": np.ones(1, bool)},
    )


def training_from_3(training: dict[str, Any]) -> dict[str, Any]:
    """Up to version 3, background servers were kept by name."""
    return training | {"background": list(map(digest, training.get("background", ())))}
