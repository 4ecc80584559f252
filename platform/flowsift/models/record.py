"""What a model's manifest says of its training. Older models lack some entries."""

from typing import Any, TypedDict

from flowsift.data.drift import Profile
from flowsift.io.checkpoints import Metrics


class SwarmRecord(TypedDict):
    fitness: list[float]  # the best, by iteration
    converged_at: int


class SelectionRecord(TypedDict):
    kept: list[str]
    removed: dict[str, str]  # and why
    left_out: dict[str, str]  # before the selection
    fisher: dict[str, float]
    curve: list[tuple[int, float]]  # features left, validation accuracy


class TrainingRecord(TypedDict, total=False):
    rows: dict[str, int]  # by class
    split: str
    validation: dict[str, float]
    profile: Profile
    background: list[str]  # digests of the servers that `data.background` treats

    run_id: str | None
    fingerprint: str  # of all the rows
    test: dict[str, Any]
    test_set: str | None  # the fingerprint of the test rows
    test_scorings: int

    epochs: list[Metrics]
    shares: dict[str, float]  # of the rows, by expert
    selection: SelectionRecord
    swarm: SwarmRecord
