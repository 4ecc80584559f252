"""The stored search: `search.json` and a file for each finished trial."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from flowsift.errors import InputError, redact
from flowsift.io.manifests import damage_reported, manifest_of, read_manifest, write_manifest
from flowsift.io.storage import Location
from flowsift.search.space import Space
from flowsift.search.trial import Trial

_ENSEMBLE = {"ensemble.experts", "ensemble.selector"}


@dataclass
class SearchRecord:
    """It holds no URI's secrets, on disk or in memory. `TrialRunner` puts them back."""

    folder: Location
    id: str
    space: Space
    trials: dict[int, Trial]

    @classmethod
    def open(cls, folder: Location) -> "SearchRecord":
        manifest = read_manifest(folder, "search")
        with damage_reported(folder, "search"):
            names = (folder / "trials").files() if (folder / "trials").exists() else []
            trials = [
                Trial(**redact(json.loads((folder / "trials" / name).read()))) for name in names
            ]
            space = Space(**redact(manifest["space"]))
            return cls(folder, manifest["id"], space, {trial.number: trial for trial in trials})

    @classmethod
    def resume_or_start(
        cls, folder: Location, new_id: str, space: Space, data: str, settings: dict[str, Any]
    ) -> "SearchRecord":
        """`data` is a fingerprint, and `settings` those that the trials start from."""
        described = redact({"data": data, "space": space.model_dump(), "settings": settings})
        if not manifest_of(folder, "search").exists():
            if (folder / "trials").exists():
                raise InputError(f"{folder}: it holds trials, but no search.json to say of what")
            write_manifest(folder, "search", {"id": new_id} | described)
        as_written = read_manifest(folder, "search")
        stored = redact(as_written)
        with damage_reported(folder, "search"):
            parts = [part for part in ("data", "space") if stored[part] != described[part]]
            changed = [f"the {part} has changed" for part in parts]
            changed += [
                f"{name} was {value!r}"
                for name, value in stored["settings"].items()
                if described["settings"].get(name, value) != value
            ]
        if changed:
            raise InputError(
                f"{folder}: this search cannot go on, because {changed[0]}. Give a new one its own"
                " folder."
            )
        record = cls.open(folder)
        if stored != as_written:  # an earlier version stored secrets
            for trial in list(record.trials.values()):
                record.add(trial)
            write_manifest(folder, "search", stored)
        return record

    @staticmethod
    def ensemble_of(folder: Location) -> dict[str, Any]:
        """The experts and selector that a stored search began with, whatever today's defaults."""
        if not manifest_of(folder, "search").exists():
            return {}
        with damage_reported(folder, "search"):
            stored = read_manifest(folder, "search")["settings"]
            return {name: stored[name] for name in stored.keys() & _ENSEMBLE}

    def add(self, trial: Trial) -> None:
        (self.folder / "trials" / f"{trial.number:05}.json").write(
            json.dumps(asdict(trial)).encode()
        )
        self.trials[trial.number] = trial

    def complete(self) -> list[Trial]:
        return [trial for _, trial in sorted(self.trials.items()) if trial.state == "complete"]

    def score(self, trial: Trial) -> float:
        return self.space.score(trial.validation)

    def best(self) -> Trial:
        if not self.complete():
            cause = next(
                (trial.error for trial in self.trials.values() if trial.error), "none was run"
            )
            raise InputError(f"{self.folder}: no trial completed: {cause}")
        return max(
            self.complete(), key=lambda trial: (self.score(trial), -trial.validation["loss"])
        )

    def pareto(self) -> list[Trial]:
        """The trials that no other beats on both score and speed, fastest first."""
        front: list[Trial] = []
        for trial in sorted(
            self.complete(), key=lambda trial: (trial.us_per_row, -self.score(trial))
        ):
            if not front or self.score(trial) > self.score(front[-1]):
                front.append(trial)
        return front

    def rivals(self) -> list[float]:
        """The early losses that a new trial is held against, the best trial's first."""
        if not self.space.prune or self.space.speed or not self.complete():
            return []
        trials = sorted(self.trials.values(), key=self.best().__ne__)
        return [trial.early_loss for trial in trials if trial.early_loss is not None]
