"""The methods that `compare` runs, and how each is trained and scored on one split."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from flowsift.config import Config, Overrides, as_mapping, bundled, load_config, read_yaml
from flowsift.data.partition import Partition
from flowsift.ensemble.routing import Ensemble
from flowsift.errors import InputError, suggestion
from flowsift.evaluation.baselines import Baseline
from flowsift.evaluation.combiners import SelectionNet, Vote
from flowsift.evaluation.outcome import Outcome
from flowsift.learning import Runtime, check_settings, learn
from flowsift.model import Model
from flowsift.scope import check_scope

NETWORKS = ("2d-cnn", "1d-cnn", "hast-1", "hast-2", "sam")
COMBINERS = ("hard-vote", "soft-vote", "e2e-cel")
BERT = "et-bert"
_BASELINES = ("xgboost", "knn", "mlp", "random-forest")
_NAMES = {
    "ensemble": (*NETWORKS, "xgboost", "knn", *COMBINERS, "paper", "default"),
    "elm": (
        "elm",
        "ga-elm",
        "qpso-elm",
        "gwo-elm",
        "mlp",
        "random-forest",
        "xgboost",
        "paper",
        "default",
    ),
}
# Longest first, so that no core is left with a long one at the end.
_SLOWEST = ("et-bert", "paper", "hast-2")


@dataclass
class Contestant:
    name: str
    config: Config
    checkpoint: Any = None  # et-bert's

    @property
    def urgency(self) -> int:
        return _SLOWEST.index(self.name) if self.name in _SLOWEST else len(_SLOWEST)


@dataclass
class Entry:
    """A contestant's result on one split."""

    outcome: Outcome
    model: Model | None = None
    facts: dict[str, Any] = field(default_factory=dict)


def usual_contestants(
    config: Config, settings: Overrides, wanted: Sequence[str], bert: str | None
) -> list[Contestant]:
    """`default` is `config`; the paper's methods are its preset with `settings` on top."""
    shared = config.model_dump(
        include={"method", "seed", "capture", "refine", "data", "split", "cluster"}
    )
    paper = load_config(
        "paper", shared | {"mask": config.mask.model_dump(exclude={"random"})}
    ).updated(settings)
    unpolished = {"elm.polish_steps": 0}
    configs = {
        **{
            name: paper.updated({"ensemble.experts": [name], "ensemble.selector": "glance"})
            for name in NETWORKS
        },
        **dict.fromkeys((*COMBINERS, "paper"), paper),
        **{
            f"{name}-elm": config.updated(unpolished | {"elm.swarm.algorithm": name})
            for name in ("ga", "qpso", "gwo")
        },
        "elm": config.updated(unpolished | {"elm.swarm.particles": 1, "elm.swarm.iterations": 0}),
    }
    known = _NAMES[config.method or "ensemble"]
    contestants = []
    for name in dict.fromkeys([*(wanted or known), *([BERT] if bert else [])]):
        if name == BERT and config.method == "ensemble":
            from flowsift.evaluation.et_bert import find_checkpoint

            if not bert:
                raise InputError(
                    "et-bert is fine-tuned from a pre-trained checkpoint: name its folder with"
                    " --bert"
                )
            contestants.append(Contestant(name, config, find_checkpoint(bert)))
        elif name in known:
            contestants.append(Contestant(name, configs.get(name, config)))
        else:
            raise InputError(
                f"there is no method '{name}' for these rows. {suggestion(name, known)}"
            )
    if all(each.name in _BASELINES for each in contestants):
        for key in as_mapping(settings):
            if key.startswith(("ensemble.", "elm.")):
                raise InputError(f"settings: {key} has no effect on {', '.join(wanted)}")
    return contestants


def study_contestants(study: str, config: Config, settings: Overrides) -> list[Contestant]:
    """A study maps names to settings, laid over `config` and any `preset` that it names."""
    content = read_yaml(bundled("studies", study, ".yaml"))
    variants, preset = content.pop("variants", None), content.pop("preset", None)
    if (
        content
        or not isinstance(preset, str | None)
        or not isinstance(variants, dict)
        or not all(isinstance(each or {}, dict) for each in variants.values())
    ):
        raise InputError(
            f"{study}: a study has `variants`, each a name with its settings, and may have a"
            " `preset`"
        )
    base = (
        config.updated(read_yaml(bundled("", preset, ".yaml"))).updated(settings)
        if preset
        else config
    )
    contestants = [
        Contestant(str(name), base.updated(changes or {}, study))
        for name, changes in variants.items()
    ]
    for each, changes in zip(contestants, variants.values(), strict=True):
        check_settings(each.config)
        check_scope(as_mapping(changes or {}), config, "train", origin=study)
        if not each.config.reads_like(config):
            raise InputError(
                f"{study}: {each.name} changes the rows, which all variants must share"
            )
    return [*contestants, Contestant("xgboost", config)]


def compete(
    contestant: Contestant, parts: Partition, runtime: Runtime, networks: Sequence[Entry] = ()
) -> Entry:
    """`networks` are the five trained experts, for the methods that combine them."""
    name, config, started, model = contestant.name, contestant.config, time.perf_counter(), None
    experts: list[Ensemble] = [entry.model.ensemble for entry in networks]  # type: ignore[union-attr]
    predictor: Any
    if name in _BASELINES:
        predictor = Baseline(name, config).fit(parts.learn)
    elif name in COMBINERS:
        predictor = (
            SelectionNet.fit(experts, parts, config)
            if name == "e2e-cel"
            else Vote(experts, config, name == "hard-vote")
        )
    elif contestant.checkpoint:
        from flowsift.evaluation.et_bert import EtBert

        predictor = EtBert(contestant.checkpoint, parts, config)
    else:
        predictor = model = learn(parts, config, runtime)
    seconds = time.perf_counter() - started + sum(entry.outcome.train_seconds for entry in networks)
    assert parts.test
    return Entry(
        Outcome.of(name, predictor.predict, parts.learn.classes, parts.test, seconds),
        model,
        model.facts if model else {},
    )
