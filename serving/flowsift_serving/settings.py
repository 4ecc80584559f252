"""What a server serves, and its limits."""

from typing import Any, Literal

from pydantic import Field

from flowsift.config import Settings, setting


class Limits(Settings):
    body_mb: float = setting(256, "Largest request body, before and after decompression.", gt=0)
    rows: int = setting(200_000, "Most rows or sessions in a request.", ge=1)
    explained_rows: int = setting(2000, "Most rows in a request for explanations.", ge=1)
    queue: int = setting(128, "Most requests in progress at once.", ge=1)
    held_mb: float = setting(1024, "Most bytes of all those requests' bodies.", gt=0)
    silence_s: float = setting(30, "Longest pause in a request's body.", gt=0)


class ExpertReplicas(Settings):
    min_replicas: int = setting(1, "Of each expert, in the split layout.", ge=0)
    max_replicas: int = setting(4, "Of each expert, in the split layout.", ge=1)
    cpus: float = setting(0.1, "CPUs for each replica.", ge=0)
    gpus: float = setting(0, "GPUs for each replica of a network.", ge=0)


class ServerConfig(Settings):
    models: dict[str, str] = setting({}, "Each model's folder or MLflow URI, by its served name.")
    layout: Literal["together", "split"] = setting(
        "together", "Experts beside the selector, or each on its own."
    )
    replicas: int = setting(1, "Replicas of the ingress.", ge=1)
    reload_s: float = setting(
        2, "How often each model's source is checked for a new version.", gt=0
    )
    model_settings: dict[str, Any] = setting(
        {}, "Changes to every model, as `classify -s` takes them."
    )
    limits: Limits = Field(default_factory=Limits)
    experts: ExpertReplicas = Field(default_factory=ExpertReplicas)
