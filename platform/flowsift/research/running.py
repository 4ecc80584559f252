"""Trains and scores each of `compare`'s methods, as a Ray task for each split."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

from flowsift.compute.threads import threads
from flowsift.config import ClusterConfig, Config
from flowsift.data.flows.features import feature_matrix
from flowsift.data.labelled_rows import LabelledRows
from flowsift.data.splits import Split
from flowsift.evaluation.peer import fit_estimator, fit_xgboost
from flowsift.evaluation.scoring import FromTable, Scored, score_model, score_peer
from flowsift.execution.connection import Capacity
from flowsift.models.base import Model
from flowsift.models.flows.network import fit_scaling, scale
from flowsift.models.kinds import fit_model, model_class
from flowsift.models.runtime import Runtime
from flowsift.models.sessions.model import SessionModel
from flowsift.research.combiners import SelectionNet, Vote
from flowsift.research.et_bert import EtBert
from flowsift.research.methods import BASELINES, COMBINERS, NETWORKS, Candidate


@dataclass
class CandidateResult:
    scored: Scored
    model: Model | None = None  # if it is one of ours


def run_candidates(
    candidates: Sequence[Candidate],
    split: Callable[[int], Split],
    splits: int,
    config: ClusterConfig,
) -> Iterator[tuple[tuple[str, int], CandidateResult | Exception]]:
    """Each one's name and split, with its result or failure. Combiners need all of `NETWORKS`."""
    from flowsift.execution.tasks import run_tasks

    def needs(key: tuple[str, int]) -> list[tuple[str, int]]:
        return [(network, key[1]) for network in NETWORKS] if key[0] in COMBINERS else []

    items = {
        (candidate.name, number): (candidate, number)
        for candidate in sorted(candidates, key=lambda each: each.turn)
        for number in range(splits)
    }
    capacity = Capacity.now()

    def gpus(key: tuple[str, int]) -> float:
        candidate = items[key][0]
        if candidate.name in BASELINES:
            return 0
        has_networks = model_class(candidate.config.method).needs_gpu(candidate.config)
        return capacity.gpus_each(config, 1, wanted=has_networks or bool(candidate.checkpoint))

    return run_tasks(_as_task, items, split, retries=config.retries, gpus=gpus, needs=needs)


def _as_task(
    item: tuple[Candidate, int], split: Callable[[int], Split], *networks: CandidateResult
) -> CandidateResult:
    from flowsift.execution.tasks import task_device

    torch.set_num_threads(1)
    return run_candidate(item[0], split(item[1]), Runtime(device=task_device()), networks)


def run_candidate(
    candidate: Candidate, split: Split, runtime: Runtime, networks: Sequence[CandidateResult] = ()
) -> CandidateResult:
    """`networks` are the five trained experts, for the methods that combine them."""
    name, config, started = candidate.name, candidate.config, time.perf_counter()
    assert split.test
    if name not in (*BASELINES, *COMBINERS) and not candidate.checkpoint:
        model = fit_model(split, config, runtime)
        return CandidateResult(score_model(model, split.test, time.perf_counter() - started), model)
    experts = [each.model.ensemble for each in networks if isinstance(each.model, SessionModel)]
    if name in BASELINES:
        predict = _fit_baseline(name, split.train, config)
    elif candidate.checkpoint:
        predict = EtBert(candidate.checkpoint, split, config).predict
    elif name == "e2e-cel":
        predict = SelectionNet.fit(experts, split, config).predict
    else:
        predict = Vote(experts, config, name == "hard-vote").predict
    seconds = time.perf_counter() - started + sum(each.scored.train_seconds for each in networks)
    return CandidateResult(score_peer(predict, split.train.classes, split.test, seconds))


def _fit_baseline(name: str, rows: LabelledRows, config: Config) -> FromTable:
    """With its library's default settings."""
    if name == "xgboost":
        return fit_xgboost(rows, config)
    if name == "mlp":
        matrix = partial(feature_matrix, columns=rows.schema.columns)
        scaling = fit_scaling(matrix(rows.table), logarithm=True)
        network = MLPClassifier(random_state=config.seed)
        return fit_estimator(network, lambda table: scale(matrix(table), scaling, True).T, rows)
    estimator = {
        "random-forest": RandomForestClassifier(n_jobs=threads(), random_state=config.seed),
        "knn": KNeighborsClassifier(metric="hamming"),  # a byte's value is a name, not an amount
    }[name]
    return fit_estimator(estimator, partial(rows.schema.peer_features, mask=config.mask), rows)
