"""A search space: which settings vary, between what values, and towards what."""

import itertools
import json
import math
from collections.abc import Collection
from typing import Any, Literal

from optuna import distributions
from pydantic import Field

from flowsift.config import Config, Settings, bundled, flatten, read_yaml, validate
from flowsift.config_scope import check_scope
from flowsift.errors import InputError, LimitError
from flowsift.experts import create
from flowsift.models.flows.fitting import hidden_units
from flowsift.models.kinds import check_model_settings

# These decide which rows are test rows, or what the scores mean.
_FIXED = ("method", "split.test", "split.by", "data.binary", "cluster.")
_MOST_POINTS = 100_000


class Range(Settings):
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    choices: list[Any] | None = Field(None, min_length=1)

    def distribution(self) -> distributions.BaseDistribution:
        if self.choices is not None:  # as JSON, since Optuna takes no lists
            return distributions.CategoricalDistribution(
                [json.dumps(choice) for choice in self.choices]
            )
        if self.low is None or self.high is None:
            raise ValueError("give low and high, or choices")
        if isinstance(self.low, int) and isinstance(self.high, int):
            return distributions.IntDistribution(self.low, self.high, log=self.log)
        return distributions.FloatDistribution(self.low, self.high, log=self.log)

    def holds(self, value: Any) -> bool:
        if self.choices is not None:
            return json.dumps(value) in map(json.dumps, self.choices)
        return isinstance(value, int | float) and self.low <= value <= self.high  # type: ignore[operator]


class Space(Settings):
    parameters: dict[str, Range] = Field(min_length=1)
    objective: Literal["loss", "accuracy", "macro_f1"] = "loss"
    speed: bool = False  # make µs a row a second objective
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    prune: bool = True

    @classmethod
    def load(cls, name: str, config: Config, kinds: Collection[str | None] = (None,)) -> "Space":
        """`kinds` are those of the source files."""
        space: Space = validate(cls, read_yaml(bundled("spaces", name, ".yaml")), name)
        for key, values in space.parameters.items():
            if key.startswith((*_FIXED, *(f"{method}." for method in config.other_methods()))):
                raise InputError(f"{name}: {key} cannot vary in this search")
            try:
                values.distribution()
                if space.sampler == "grid" and values.choices is None:
                    raise ValueError("a grid needs choices")
            except ValueError as error:
                raise InputError(f"{name}: {key}: {error}") from None
            for value in values.choices or (values.low, values.high):
                check_model_settings(config.updated({key: value}, name))
            if (
                values.choices is None
                and isinstance(values.distribution(), distributions.IntDistribution)
                and _takes_fractions(config, key, values)
            ):
                space.parameters[key] = values.model_copy(
                    update={"low": float(values.low or 0), "high": float(values.high or 0)}
                )
        # A data set cannot be read again in another way.
        check_scope(space.parameters, config, "train", set(kinds) - {"dataset"}, name)
        points = math.prod(len(values.choices or ()) for values in space.parameters.values())
        if space.sampler == "grid" and points > _MOST_POINTS:
            raise LimitError(f"{name}: a grid is limited to {_MOST_POINTS} points")
        return space

    def distributions(self) -> dict[str, distributions.BaseDistribution]:
        return {key: values.distribution() for key, values in self.parameters.items()}

    def to_optuna(self, settings: dict[str, Any]) -> dict[str, Any] | None:
        """None if the settings lie outside the space, as the defaults may."""
        if not all(values.holds(settings[key]) for key, values in self.parameters.items()):
            return None
        return {
            key: settings[key] if values.choices is None else json.dumps(settings[key])
            for key, values in self.parameters.items()
        }

    def from_optuna(self, point: dict[str, Any]) -> dict[str, Any]:
        return {
            key: point[key] if values.choices is None else json.loads(point[key])
            for key, values in self.parameters.items()
        }

    def grid(self) -> list[dict[str, Any]]:
        choices = (values.choices or [] for values in self.parameters.values())
        points = itertools.product(*choices) if self.sampler == "grid" else ()
        return [dict(zip(self.parameters, point, strict=True)) for point in points]

    def defaults(self, config: Config, n_classes: int) -> dict[str, Any]:
        """The value that each parameter has when it is left alone."""
        known = flatten(config.model_dump()) | {"elm.hidden": hidden_units(config.elm, n_classes)}
        for key in self.parameters.keys() - known.keys():
            _, _, expert, option = key.split(".")
            known[key] = getattr(create(expert, n_classes).options, option)
        return {key: known[key] for key in self.parameters}

    def score(self, validation: dict[str, float]) -> float:
        """The objective, such that higher is better."""
        return -validation["loss"] if self.objective == "loss" else validation[self.objective]


def _takes_fractions(config: Config, key: str, values: Range) -> bool:
    """`low: 0, high: 1` on a weight means all that lies between."""
    try:
        check_model_settings(config.updated({key: (values.low or 0) + 0.5}))
    except InputError:
        return False
    return True
