"""Every setting, with its type, default and meaning."""

import copy
import os
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from flowsift.errors import InputError, LimitError, suggestion
from flowsift.io.storage import Location

CONFIGS = Path(__file__).parent / "configs"
RowKind = Literal["sessions", "flows"]
Overrides = Mapping[str, Any] | Sequence[str]
_YAML_BYTES = 256 << 10
_YAML_DEPTH = 32


class Method(NamedTuple):
    model: str  # where its subclass of `Model` is
    reads: RowKind


# The first to read a kind of row is its default. A method's settings are the group of its name.
METHODS = {
    "ensemble": Method("flowsift.models.sessions.model:SessionModel", "sessions"),
    "elm": Method("flowsift.models.flows.model:FlowModel", "flows"),
}


def default_method(kind: str) -> str:
    return next(name for name, method in METHODS.items() if method.reads == kind)


class Settings(BaseModel):
    """A group of settings. Unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )


def setting(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class CaptureConfig(Settings):
    tcp_timeout_s: float = setting(600.0, "Silence that ends a TCP session.", gt=0, le=1e8)
    udp_timeout_s: float = setting(120.0, "Silence that ends a UDP session.", gt=0, le=1e8)
    max_open: int = setting(
        262_144, "Conversations held at once; beyond it the quietest end early.", ge=64, le=1 << 25
    )
    keep_headers: bool = setting(
        False, "Keep TCP and UDP headers, less ports and checksum, in the bytes."
    )


class RefineConfig(Settings):
    require_handshake: bool = setting(
        True, "Train and score only on TCP with a SYN or a ClientHello."
    )
    lookup_ports: list[int] = setting(
        [53, 137, 5353, 5355], "Ports of name look-ups, which are dropped."
    )


class MaskConfig(Settings):
    leaks: bool = setting(True, "Blank addresses and clock times that payloads repeat.")
    random: bool = setting(True, "Blank TLS randoms, key shares and ciphertext.")
    server_name: bool = setting(False, "Hide the server name, in the payload bytes too.")


class DataConfig(Settings):
    labels: str | None = setting(
        None, "A table of label rules, or a bundled one, in place of the source's labels."
    )
    label_column: str | None = setting(None, "A table's label column, if it has no usual name.")
    binary: bool = setting(False, "Fold the labels to `attack` against `benign`.")
    benign: list[str] = setting(["benign", "normal", "0"], "The labels that mean no attack.")
    dialect: str | None = setting(None, "A table's dialect, or the one to compute from captures.")
    allow_other_meter: bool = setting(False, "Accept tables from a meter other than the model's.")
    columns: Literal["reproducible", "all"] = setting(
        "reproducible", "Train on the columns that packets can give again, or on all."
    )
    include: list[str] = setting([], "Numeric columns to train on although they identify a flow.")
    exclude: list[str] = setting([], "Columns not to train on.")
    target_features: Literal["auto", "always", "never"] = setting(
        "auto", "Give flows the features of their targets; `auto` does unless a table is a sample."
    )
    background: Literal["keep", "drop", "class"] = setting(
        "keep", "What to do with sessions to servers that many labels share."
    )
    max_rows: int = setting(
        1_000_000, "Rows held for training; more are sampled as they stream by.", ge=10
    )


class SplitConfig(Settings):
    test: float = setting(0.2, "Share of rows held out for the test score.", gt=0, lt=1)
    validation: float = setting(
        0.15, "Share of the other rows held out to choose settings.", gt=0, lt=1
    )
    by: str = setting(
        "auto", "`auto` (by file where a class has enough), `random`, `time` or a column."
    )


class EnsembleConfig(Settings):
    experts: list[str] = setting(
        [
            "sizes+name",
            "ngrams+sizes+name",
            "trees",
            "ngrams+sizes+name+trees",
            "ngrams+sizes+name+sequence",
        ],
        "Registered experts, the quickest first. `a+b` blends them.",
        min_length=1,
    )
    selector: str = setting("cascade", "The network that chooses an expert.")
    options: dict[str, dict[str, Any]] = setting({}, "Each expert's own settings, by its name.")
    sb_weight: float = setting(0.02, "Weight of the selection balance loss.", ge=0)
    sb_unit: Literal["shares", "counts"] = setting(
        "shares", "SB as a share of the batch, or in rows, which is `batch_size` times more."
    )
    sf_weight: float = setting(0.02, "Weight of the selection freezing loss.", ge=0)
    cost_weight: float = setting(0.002, "Loss for each microsecond of the chosen expert.", ge=0)
    temperature: float = setting(1.0, "Temperature of the Gumbel-softmax.", gt=0)
    history: int = setting(
        5, "Epochs of choices that SF looks at, the current one included.", ge=1, le=250
    )
    gradient: Literal["chosen", "soft"] = setting(
        "chosen", "Networks learn from the rows that chose them, or from all by soft weight."
    )
    folds: int = setting(3, "Folds for the out-of-fold scores that the selector learns from.", ge=2)
    epochs: int = setting(30, "Most passes over the training rows.", ge=1)
    patience: int = setting(8, "Epochs without a better validation loss before stopping.", ge=1)
    batch_size: int = setting(128, "Rows in a step, over all workers.", ge=1)
    learning_rate: float = setting(0.001, "Adam's step size for experts that are networks.", gt=0)
    selector_rate: float = setting(0.02, "Adam's step size for the selector.", gt=0)
    context: bool = setting(True, "Let the same client's earlier sessions weigh in.")
    unknown_by: Literal["session", "host"] = setting(
        "session", "Flag each session alone, or all of a client's together if classes are devices."
    )
    mixed_precision: bool = setting(True, "Train in bfloat16 on GPUs that have it.")


class SelectionConfig(Settings):
    fisher_cut: float = setting(0.0, "Features with a lower Fisher score go.", ge=0)
    keep: float = setting(0.7, "Elimination stops at this share of the features.", gt=0, le=1)
    rounds: int = setting(4, "Rounds of elimination; 0 removes one feature a round.", ge=0)
    tolerance: float = setting(0.002, "Elimination stops before it costs this much accuracy.", ge=0)
    rows: int = setting(6000, "Training rows sampled for the elimination network.", ge=10)
    steps: int = setting(
        30, "Steps that each candidate trains, from the full network's weights.", ge=0
    )


class SwarmConfig(Settings):
    algorithm: Literal["pso", "ga", "qpso", "gwo"] = setting("pso", "How particles move.")
    particles: int = setting(16, "Size of the swarm.", ge=1)
    iterations: int = setting(30, "Moves of the swarm; 0 keeps the best random start.", ge=0)
    inertia_start: float = setting(0.9, "Inertia at the first iteration.", ge=0)
    inertia_end: float = setting(0.4, "Inertia at the last iteration.", ge=0)
    c1: float = setting(1.5, "Pull towards a particle's own best.", ge=0)
    c2: float = setting(1.5, "Pull towards the swarm's best.", ge=0)
    constriction: float = setting(1.0, "The factor K on each new velocity.", gt=0)
    velocity_limit: float = setting(0.1, "Largest move, as a share of the range of a weight.", gt=0)
    rows: int | None = setting(
        6000, "Training rows sampled to score particles; null is all.", ge=10
    )


class ElmConfig(Settings):
    hidden: int | None = setting(
        None, "Hidden units; null sizes the layer by the count of classes.", ge=1
    )
    activation: Literal["relu", "sigmoid"] = setting("relu", "The hidden units' function.")
    scaling: Literal["log", "minmax"] = setting(
        "log", "Signed logarithm and standardising, or min-max."
    )
    wave: float = setting(
        2.0, "Period of a triangle wave of each scaled feature, as a second input; 0 is none.", ge=0
    )
    output: Literal["solved", "carried"] = setting(
        "solved", "Solve each particle's output weights, or carry them in the particle."
    )
    ridge: float = setting(1e-4, "Penalty on solved output weights.", gt=0)
    class_weight: float = setting(
        0.5, "Rows weigh their class's size to minus this power.", ge=0, le=1
    )
    polish_steps: int = setting(12_000, "Most gradient steps on the best particle.", ge=0)
    polish_rate: float = setting(0.01, "Adam's largest step size in the polish.", gt=0)
    polish_noise: float = setting(0.15, "Noise on the scaled inputs as the polish starts.", ge=0)
    refit: bool = setting(
        True, "End with a short polish on the validation rows too, unless `false_alarms` is set."
    )
    false_alarms: float | None = setting(
        None, "Set the attack threshold to flag this share of benign validation rows.", gt=0, lt=1
    )
    selection: SelectionConfig = Field(default_factory=SelectionConfig)
    swarm: SwarmConfig = Field(default_factory=SwarmConfig)


class ClusterConfig(Settings):
    workers: int | None = setting(
        None, "Train workers or swarm tasks; null fits the cluster.", ge=1
    )
    gpus: float | None = setting(
        None, "GPUs for each worker or trial; null uses them if present.", ge=0
    )
    storage: str | None = setting(None, "Where Ray keeps checkpoints; null is beside the output.")
    checkpoint_s: float = setting(20, "Seconds between checkpoints.", ge=0)
    retries: int = setting(3, "Times that work is restarted after its process or node dies.", ge=0)


class Config(Settings):
    method: str | None = setting(None, "Null picks by the source.")
    seed: int = setting(0, "Seed of every random choice.", ge=0, lt=2**31)
    unknown_rate: float = setting(
        0.05, "Share of validation rows that are flagged unknown.", ge=0, lt=1
    )
    capture: CaptureConfig = Field(default_factory=CaptureConfig)
    refine: RefineConfig = Field(default_factory=RefineConfig)
    mask: MaskConfig = Field(default_factory=MaskConfig)
    data: DataConfig = Field(default_factory=DataConfig)
    split: SplitConfig = Field(default_factory=SplitConfig)
    ensemble: EnsembleConfig = Field(default_factory=EnsembleConfig)
    elm: ElmConfig = Field(default_factory=ElmConfig)
    cluster: ClusterConfig = Field(default_factory=ClusterConfig)

    @field_validator("method")
    @classmethod
    def _is_registered(cls, method: str | None) -> str | None:
        if method and method not in METHODS:
            raise ValueError(f"it should be {' or '.join(METHODS)}")
        return method

    @property
    def reads(self) -> RowKind | None:
        return METHODS[self.method].reads if self.method else None

    def for_rows(self, kind: RowKind, origin: str) -> "Config":
        """With a method that reads this kind of row."""
        if self.reads not in (None, kind):
            needs = "captures or payload rows" if kind == "flows" else "captures or flow tables"
            raise InputError(f"{origin}: the {self.method} method needs {needs}")
        return self.updated({"method": self.method or default_method(kind)})

    def other_methods(self) -> set[str]:
        return METHODS.keys() - {self.method}

    def reads_like(self, other: "Config") -> bool:
        """Whether both get the same rows from a source."""
        return all(
            getattr(self, group) == getattr(other, group)
            for group in ("capture", "refine", "data", "split")
        )

    def stated(self) -> dict[str, Any]:
        """The settings that were set, if only to their defaults, under dotted keys."""
        return flatten(self.model_dump(exclude_unset=True))

    def updated(self, overrides: Overrides, origin: str = "settings") -> "Config":
        """A copy with changes: nested or dotted keys, or `key=value` texts with YAML values."""
        changes = as_mapping(overrides)
        if not changes:
            return self
        tree = self.model_dump(exclude_unset=True)
        everything: Any = self.model_dump()
        for path, value in changes.items():
            *groups, last = path.split(".")
            branch, known = tree, everything
            for depth, group in enumerate(groups):
                known = known.get(group, None if depth < 2 else {})
                branch = branch.setdefault(group, {})
                if not isinstance(known, dict) or not isinstance(branch, dict):
                    raise InputError(f"{origin}: {_unknown(path, self)}")
            branch[last] = copy.deepcopy(value)
        return validate(Config, tree, origin)


def as_mapping(overrides: Overrides) -> dict[str, Any]:
    """Overrides in any form, under dotted keys."""
    if isinstance(overrides, Mapping):
        return flatten(overrides)
    return flatten(dict(map(_parse, [overrides] if isinstance(overrides, str) else overrides)))


def validate(kind: type[BaseModel], values: Any, origin: str) -> Any:
    """`values` as settings of this kind, or one plain error."""
    try:
        return kind.model_validate(values)
    except ValidationError as failure:
        error = failure.errors()[0]
        path = ".".join(map(str, error["loc"]))
        if error["type"] == "extra_forbidden":
            raise InputError(f"{origin}: {_unknown(path, kind.model_construct())}") from None
        given = reprlib.repr(error["input"])
        raise InputError(f"{origin}: {path}: {error['msg']}, not {given}") from None


ConfigSource = str | os.PathLike[str] | Config | None


def load_config(
    config: ConfigSource = None,
    overrides: Overrides = (),
    seed: int | None = None,
    method: str | None = None,
) -> Config:
    """A preset or YAML file laid over the defaults, then the other arguments over that."""
    if not isinstance(config, Config):
        name = os.fspath(config) if config else ""
        config = Config().updated(read_yaml(bundled("", name, ".yaml")), name) if name else Config()
    given = {
        name: value for name, value in (("seed", seed), ("method", method)) if value is not None
    }
    return config.updated(overrides).updated(given)


def bundled(folder: str, name: str, suffix: str) -> Location:
    """The file of this name among the package's configs, or else at this path."""
    known = {path.stem: path for path in sorted((CONFIGS / folder).glob(f"*{suffix}"))}
    location = Location.of(known.get(name, name))
    if not location.exists():
        raise InputError(f"{name}: no such file or bundled name. {suggestion(name, known)}")
    return location


def read_yaml(file: Location) -> dict[str, Any]:
    with file.open() as stream:
        content = _yaml(stream.read(_YAML_BYTES + 1), file.name) or {}
    if not isinstance(content, dict):
        raise InputError(f"{file}: expected lines of `key: value`")
    return content


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        is_group = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_group else {f"{prefix}{key}": value}
    return flat


def home() -> Path:
    return Path(os.environ.get("FLOWSIFT_HOME") or "~/.flowsift").expanduser().absolute()


def _yaml(text: str | bytes, origin: str) -> Any:
    import yaml

    too_large = LimitError(
        f"{origin}: settings are limited to {_YAML_BYTES >> 10} KiB, with aliases written out,"
        f" and to {_YAML_DEPTH} levels"
    )
    if len(text) > _YAML_BYTES:
        raise too_large
    try:
        if _outgrows_limits(yaml.compose(text, yaml.SafeLoader)):
            raise too_large
        return yaml.safe_load(text)
    except (RecursionError, LimitError):
        raise too_large from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin}: not valid YAML: {' '.join(str(error).split())}") from error


def _outgrows_limits(root: Any) -> bool:
    """Follows every alias, since a few lines of them can stand for gigabytes."""
    waiting, size = [(root, 0)] if root else [], 0
    while waiting:
        node, depth = waiting.pop()
        size += len(node.value)
        if size > _YAML_BYTES or depth > _YAML_DEPTH:
            return True
        if node.id == "sequence":
            waiting += [(child, depth + 1) for child in node.value]
        elif node.id == "mapping":
            waiting += [(child, depth + 1) for pair in node.value for child in pair]
    return False


def _parse(assignment: str) -> tuple[str, Any]:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise InputError(f"settings: '{assignment}' is not of the form key=value")
    return key.strip(), _yaml(value, assignment)


def _unknown(path: str, settings: BaseModel) -> str:
    known = list(flatten(settings.model_dump()))
    elsewhere = [name for name in known if name.endswith(f".{path.rpartition('.')[2]}")]
    hint = f"Did you mean '{elsewhere[0]}'?" if len(elsewhere) == 1 else suggestion(path, known)
    return f"unknown setting '{path}'. {hint}"
