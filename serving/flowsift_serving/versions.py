"""The models being served, each replaced only by a new version that is known to work."""

import hashlib
import logging
import threading
import time
from dataclasses import dataclass
from typing import Any

from flowsift.config import home
from flowsift.errors import InputError, cause_of
from flowsift.io.manifests import damage_reported
from flowsift.io.storage import Location
from flowsift.models.base import Model
from flowsift.models.store import PackedModel
from flowsift.workflows.models import current_marker, fetch
from flowsift_serving.batching import Batcher
from flowsift_serving.json_rows import RowReader
from flowsift_serving.settings import ServerConfig

log = logging.getLogger("ray.serve")


@dataclass(eq=False)
class ModelVersion:
    """One version of a model. A request keeps its version from start to end."""

    name: str
    model: Model
    packed: PackedModel
    # What serving derives from this version, on first use.
    batcher: Batcher | None = None
    row_reader: RowReader | None = None
    in_object_store: Any = None

    @classmethod
    def of(
        cls, name: str, packed: PackedModel, source: str, config: ServerConfig
    ) -> "ModelVersion":
        model = packed.unpack(Location.of(source), config.model_settings)
        with damage_reported(Location.of(source), "model"):
            model.warm_up()
        return cls(name, model, packed)


class ServedModels:
    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._markers: dict[str, str] = {}
        self.current: dict[str, ModelVersion] = {}
        self.refused: dict[str, str] = {}  # why a model's newest version is not the one served
        for name, source in config.models.items():
            self.refresh(name)
            if name not in self.current:  # a replica is restarting while its source is broken
                if not _spare(source).exists():
                    raise InputError(self.refused[name])
                self.current[name] = ModelVersion.of(
                    name, PackedModel.read(_spare(source)), source, config
                )

    def watch(self) -> None:
        def forever() -> None:
            while True:
                time.sleep(self._config.reload_s)
                for name in self._config.models:
                    self.refresh(name)

        threading.Thread(target=forever, daemon=True).start()

    def refresh(self, name: str) -> None:
        source = self._config.models[name]
        try:
            marker = current_marker(source)
            if marker != self._markers.get(name):
                self.current[name] = served = ModelVersion.of(
                    name, fetch(source), source, self._config
                )
                self._markers[name] = marker
                _keep_spare(served, source)
            self.refused.pop(name, None)
        except Exception as error:  # whatever is wrong with the new version, the old one serves on
            cause = cause_of(error)
            if self.refused.get(name) != cause:
                log.warning("%s keeps its version: %s", name, cause)
            self.refused[name] = cause


def _spare(source: str) -> Location:
    return Location.of(home()) / "serving" / hashlib.sha256(source.encode()).hexdigest()[:16]


def _keep_spare(served: ModelVersion, source: str) -> None:
    try:
        served.packed.write(_spare(source))
    except InputError as error:
        log.warning("no spare copy of %s is kept: %s", served.name, error)
