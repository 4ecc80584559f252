"""The methods that `compare` can run, and their settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flowsift.config import METHODS, Config, Overrides, as_mapping, bundled, load_config, read_yaml
from flowsift.config_scope import check_scope
from flowsift.errors import InputError, suggestion
from flowsift.models.kinds import check_model_settings

NETWORKS = ("2d-cnn", "1d-cnn", "hast-1", "hast-2", "sam")
COMBINERS = ("hard-vote", "soft-vote", "e2e-cel")
BERT = "et-bert"
BASELINES = ("xgboost", "knn", "mlp", "random-forest")
_SWARMS = ("elm", "ga-elm", "qpso-elm", "gwo-elm")
_NAMES = {
    "ensemble": (*NETWORKS, "xgboost", "knn", *COMBINERS, "paper", "default"),
    "elm": (*_SWARMS, "mlp", "random-forest", "xgboost", "paper", "default"),
}
# Longest first, so that no core is left with a long one at the end.
_SLOWEST = ("et-bert", "paper", "hast-2")


@dataclass
class Candidate:
    name: str
    config: Config
    checkpoint: Any = None  # et-bert's

    @property
    def turn(self) -> int:
        """When it starts. Combiners wait for the networks."""
        if self.name in _SLOWEST:
            return _SLOWEST.index(self.name)
        return len(_SLOWEST) + (self.name in COMBINERS)


def usual_candidates(
    config: Config, settings: Overrides, wanted: Sequence[str], bert: str | None
) -> list[Candidate]:
    """`default` is `config`; the paper's methods are its preset with `settings` on top."""
    shared = config.model_dump(
        include={"method", "seed", "capture", "refine", "data", "split", "cluster"}
    )
    paper = load_config(
        "paper", shared | {"mask": config.mask.model_dump(exclude={"random"})}
    ).updated(settings)
    unpolished = config.updated({"elm.polish_steps": 0})
    configs = dict.fromkeys((*COMBINERS, "paper"), paper)
    for name in NETWORKS:
        configs[name] = paper.updated({"ensemble.experts": [name], "ensemble.selector": "glance"})
    for name in ("ga", "qpso", "gwo"):
        configs[f"{name}-elm"] = unpolished.updated({"elm.swarm.algorithm": name})
    configs["elm"] = unpolished.updated({"elm.swarm.particles": 1, "elm.swarm.iterations": 0})
    known = _NAMES.get(config.method or "ensemble", ("xgboost", "default"))
    candidates = []
    for name in dict.fromkeys([*(wanted or known), *([BERT] if bert else [])]):
        if name == BERT and config.reads == "sessions":
            from flowsift.research.et_bert import find_checkpoint

            if not bert:
                raise InputError(
                    "et-bert is fine-tuned from a pre-trained checkpoint: name its folder with"
                    " --bert"
                )
            candidates.append(Candidate(name, config, find_checkpoint(bert)))
        elif name in known:
            candidates.append(Candidate(name, configs.get(name, config)))
        else:
            raise InputError(
                f"there is no method '{name}' for these rows. {suggestion(name, known)}"
            )
    if all(each.name in BASELINES for each in candidates):
        for key in as_mapping(settings):
            if key.partition(".")[0] in METHODS:
                raise InputError(f"settings: {key} has no effect on {', '.join(wanted)}")
    return candidates


def study_candidates(study: str, config: Config, settings: Overrides) -> list[Candidate]:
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
    base = config
    if preset:
        base = config.updated(read_yaml(bundled("", preset, ".yaml"))).updated(settings)
    candidates = [
        Candidate(str(name), base.updated(changes or {}, study))
        for name, changes in variants.items()
    ]
    for each, changes in zip(candidates, variants.values(), strict=True):
        check_model_settings(each.config)
        check_scope(as_mapping(changes or {}), config, "train", origin=study)
        if not each.config.reads_like(config):
            raise InputError(
                f"{study}: {each.name} changes the rows, which all variants must share"
            )
    return [*candidates, Candidate("xgboost", config)]
