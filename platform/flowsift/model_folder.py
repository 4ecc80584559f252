"""The model folder: `model.json` and one safetensors file. Loading it runs no code from it."""

import hashlib
import json
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from flowsift import migrations
from flowsift.checkpoint import Checkpoint
from flowsift.config import Config, Overrides, flatten
from flowsift.data.dialects import DIALECTS
from flowsift.elm.network import Elm
from flowsift.elm.novelty import FlowNovelty
from flowsift.ensemble.novelty import SessionNovelty
from flowsift.ensemble.routing import Ensemble
from flowsift.errors import InputError
from flowsift.folders import damage_reported, read_manifest, write_manifest
from flowsift.model import FlowModel, Model, SessionModel
from flowsift.storage import Location

# The settings that may differ between training a model and using it.
_ADJUSTABLE = (
    "data.",
    "refine.",
    "capture.max_open",
    "capture.tcp_timeout_s",
    "capture.udp_timeout_s",
    "mask.server_name",
    "ensemble.unknown_by",
)
# These describe the training files, not the model.
_OF_THE_SOURCE = {"labels", "label_column", "dialect", "allow_other_meter"}


@dataclass
class Packed:
    """A model as bytes, on its way to a folder or another process."""

    manifest: dict[str, Any]
    weights: bytes

    @classmethod
    def of(cls, model: Model) -> "Packed":
        described: dict[str, Any] = {}
        if isinstance(model, FlowModel):
            arrays = model.elm.arrays()
            described = {
                "meter": model.dialect.meter,
                "dialect": model.dialect.name,
                "columns": model.columns,
            }
        else:
            assert isinstance(model, SessionModel)
            arrays = model.ensemble.arrays()
            described = {"experts": [route.name for route in model.ensemble.routes]}
        weights = Checkpoint(
            arrays | {f"novelty/{name}": value for name, value in asdict(model.novelty).items()}, {}
        ).to_bytes()
        unused: dict[str, Any] = {
            "elm" if model.method == "ensemble" else "ensemble": True,
            "cluster": True,
            "data": _OF_THE_SOURCE,
        }
        described = {
            "method": model.method,
            "classes": model.classes,
            **described,
            "config": model.config.model_dump(exclude=unused),
        }
        digest = _digest(described, weights)
        head = {"version": digest[:12], "created": datetime.now(UTC).isoformat(timespec="seconds")}
        return cls(
            head
            | {
                "model": described,
                "files": [f"weights-{digest[:12]}.safetensors"],
                "sha256": digest,
                "training": model.facts,
            },
            weights,
        )

    @classmethod
    def read(cls, folder: Location) -> "Packed":
        manifest = read_manifest(folder, "model")
        with damage_reported(folder, "model"):
            file = folder / manifest["files"][0]
            if not file.exists():
                raise ValueError(f"{file.base_name} is missing")
            weights = file.read()
            if _digest(manifest["model"], weights) != manifest["sha256"]:
                raise ValueError(f"{file.base_name} and model.json do not match their checksum")
        return cls(manifest, weights)

    def write(self, folder: Location) -> None:
        file = folder / self.manifest["files"][0]
        is_new, had_folder = not file.exists(), folder.exists()
        try:
            file.write(self.weights)
            write_manifest(folder, "model", self.manifest)
        except BaseException:
            if is_new and not _names(folder, file):
                file.remove()
                if not had_folder:
                    folder.remove_folder()
            raise

    def unpack(self, origin: Location, overrides: Overrides = ()) -> Model:
        with damage_reported(origin, "model"):
            described, stored = self.manifest["model"], Checkpoint.from_bytes(self.weights)
            config = _adjusted(Config().updated(described["config"], origin.name), overrides)
            training = self.manifest["training"]
            if self.manifest.get("format_version") in (1, 2, 3):
                training = migrations.training_from_3(training)
            common = config, described["classes"], training, self.manifest["version"]
            if described["method"] == "elm":
                scaling, hidden, output = (
                    stored.arrays[name] for name in ("scaling", "hidden", "output")
                )
                elm = Elm(
                    scaling,
                    hidden,
                    output,
                    config.elm.scaling == "log",
                    config.elm.activation == "sigmoid",
                    config.elm.wave,
                )
                return FlowModel(
                    *common,
                    elm,
                    FlowNovelty(**stored.under("novelty/")),
                    described["columns"],
                    DIALECTS[described["dialect"]],
                )
            arrays, novelty = stored.arrays, stored.under("novelty/")
            if self.manifest.get("format_version") == 1:
                novelty = migrations.session_novelty_from_1(novelty)
            if self.manifest.get("format_version") in (1, 2):
                arrays = migrations.ensemble_from_2(arrays)
            ensemble = Ensemble(config.ensemble, len(described["classes"]))
            if self.manifest.get("format_version") in (1, 2, 3):
                arrays, novelty = migrations.ensemble_from_3(arrays, novelty, [*ensemble.members])
            return SessionModel(*common, ensemble.restore(arrays), SessionNovelty(**novelty))


def load_model(folder: Location, overrides: Overrides = ()) -> Model:
    return Packed.read(folder).unpack(folder, overrides)


def warm_up(model: Model, origin: Location) -> None:
    """Run every part of a model once, so that it is compiled, loaded and known to work."""
    with damage_reported(origin, "model"):
        model.judge(model.made_up(1))
        if isinstance(model, SessionModel):
            routes = np.arange(len(model.ensemble.routes))
            model.judge(model.made_up(len(routes)), routes)


def _names(folder: Location, file: Location) -> bool:
    try:
        return file.base_name in read_manifest(folder, "model")["files"]
    except InputError:
        return False


def _digest(described: dict[str, Any], weights: bytes) -> str:
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode() + weights).hexdigest()


def _adjusted(config: Config, overrides: Overrides) -> Config:
    changed = config.updated(overrides)
    if changed is not config:
        before = flatten(config.model_dump())
        for name, value in flatten(changed.model_dump()).items():
            if value != before.get(name) and not name.startswith(_ADJUSTABLE):
                raise InputError(f"settings: {name} is fixed when a model is trained")
    return changed
