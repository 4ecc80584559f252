"""The model folder: `model.json` and one safetensors file. Loading it runs no code from it."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from flowsift.config import Config, Overrides, flatten
from flowsift.errors import InputError
from flowsift.io.checkpoints import Checkpoint
from flowsift.io.manifests import damage_reported, read_manifest, write_manifest
from flowsift.io.storage import Location
from flowsift.models.base import Model
from flowsift.models.kinds import model_class

# The settings that may differ between training a model and using it.
_ADJUSTABLE = (
    "data.",
    "refine.",
    "capture.max_open",
    "capture.tcp_timeout_s",
    "capture.udp_timeout_s",
    "mask.server_name",
    "ensemble.context",
    "ensemble.unknown_by",
)
# These describe the training files, not the model.
_OF_THE_SOURCE = {"labels", "label_column", "dialect", "allow_other_meter"}


@dataclass
class PackedModel:
    """A model as bytes, on its way to a folder or another process."""

    manifest: dict[str, Any]
    weights: bytes

    @classmethod
    def of(cls, model: Model) -> "PackedModel":
        own, arrays = model.stored()
        weights = Checkpoint(arrays, {}).to_bytes()
        unused: dict[str, Any] = dict.fromkeys(["cluster", *model.config.other_methods()], True)
        config = model.config.model_dump(exclude=unused | {"data": _OF_THE_SOURCE})
        described = {"method": config["method"], "classes": model.classes, **own, "config": config}
        digest = _digest(described, weights)
        manifest = {
            "version": digest[:12],
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "model": described,
            "files": [f"weights-{digest[:12]}.safetensors"],
            "sha256": digest,
            "training": model.training,
        }
        return cls(manifest, weights)

    @classmethod
    def read(cls, folder: Location) -> "PackedModel":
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
            described, arrays = self.manifest["model"], Checkpoint.from_bytes(self.weights).arrays
            config = _adjusted(Config().updated(described["config"], origin.name), overrides)
            model = model_class(described["method"]).restore(self.manifest, config, arrays)
            model.version = self.manifest["version"]
            return model


def load_model(folder: Location, overrides: Overrides = ()) -> Model:
    return PackedModel.read(folder).unpack(folder, overrides)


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
