"""The Ray Serve graph, in its two layouts. Both route with `Ensemble.choose` and `Model.predict`.

together: one deployment holds the ingress, the selector and the experts.
split:    ingress -> a selector for each model -> a deployment for each expert.

Several replicas of the ingress share one more deployment, which holds the counters of `/metrics`.
"""

import asyncio
import os
import re
from typing import Any

import numpy as np
import ray
from ray import serve
from starlette.types import Receive, Scope, Send

from flowsift.client import TOKEN_VARIABLE
from flowsift.config import home, validate
from flowsift.data.sessions.views import Sessions
from flowsift.io.storage import Location
from flowsift.models.prediction import Prediction
from flowsift.models.sessions.model import SessionModel
from flowsift.workflows.models import fetch
from flowsift_serving.access import token_digest
from flowsift_serving.api import Api
from flowsift_serving.metrics import Counters
from flowsift_serving.settings import ServerConfig
from flowsift_serving.versions import ModelVersion

_COMMON: dict[str, Any] = {
    "logging_config": {"enable_access_log": False, "log_level": "WARNING"},
    "health_check_period_s": 2,
    "graceful_shutdown_wait_loop_s": 0.2,
}
_VERSIONS_KEPT = 3  # by a stage, for requests that began before a swap


def build(arguments: dict[str, Any]) -> serve.Application:
    """The application for `serve run` and `serve deploy`; `arguments` are a `ServerConfig`."""
    config = validate(ServerConfig, arguments, "the application's args")
    models = {
        name: source.replace("$FLOWSIFT_HOME", str(home()))
        for name, source in config.models.items()
    }
    return application(config.model_copy(update={"models": models}))


def application(config: ServerConfig) -> serve.Application:
    selectors = (
        {name: _split(name, config) for name in config.models} if config.layout == "split" else {}
    )
    # Room above our own limit, so that a full server answers health checks and refuses in JSON.
    room = 2 * config.limits.queue + 64
    ingress = serve.deployment(
        Ingress,
        name="ingress",
        num_replicas=config.replicas,
        max_ongoing_requests=room,
        max_queued_requests=room,
        backpressure_config={"retry_after_s": 1},
        ray_actor_options={"num_cpus": 0},
        **_COMMON,
    )
    counters = serve.deployment(
        Counters, name="counters", ray_actor_options={"num_cpus": 0}, **_COMMON
    )
    return ingress.bind(
        config,
        token_digest(os.environ.get(TOKEN_VARIABLE, "")),
        {name: each for name, each in selectors.items() if each},
        counters.bind() if config.replicas > 1 else None,
    )


def _split(name: str, config: ServerConfig) -> serve.Application | None:
    source, replicas = config.models[name], config.experts
    model = fetch(source).unpack(Location.of(source))
    if not isinstance(model, SessionModel):
        return None
    experts = []
    for route, is_network in zip(
        model.ensemble.routes, model.ensemble.is_network_route(), strict=True
    ):
        deployment = serve.deployment(
            Expert,
            name=re.sub(r"[^\w+.-]", "_", f"{name}.{route.name}"),
            autoscaling_config={
                "min_replicas": replicas.min_replicas,
                "max_replicas": replicas.max_replicas,
                "target_ongoing_requests": 2,
            },
            ray_actor_options={"num_cpus": replicas.cpus, "num_gpus": replicas.gpus * is_network},
            **_COMMON,
        )
        experts.append(deployment.bind(config))
    selector = serve.deployment(
        Selector,
        name=re.sub(r"[^\w.-]", "_", f"{name}.selector"),
        max_ongoing_requests=64,
        ray_actor_options={"num_cpus": 0},
        **_COMMON,
    )
    return selector.bind(config, experts)


class _ToReplica:
    """Serve wants its ASGI application before any replica exists."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await serve.get_replica_context().servable_object.api(scope, receive, send)
        elif scope["type"] == "lifespan":
            for stage in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{stage}.complete"})


@serve.ingress(_ToReplica())
class Ingress:
    def __init__(
        self, config: ServerConfig, digest: str, selectors: dict[str, Any], counters: Any
    ) -> None:
        os.environ.pop("OMP_NUM_THREADS", None)  # Ray sets 1 for a replica that reserves no CPU
        self._selectors = selectors
        self.api = Api(config, digest, self._predict if selectors else None, counters)
        self.api.models.watch()

    async def _predict(self, served: ModelVersion, sessions: Sessions) -> Prediction:
        if served.name not in self._selectors:  # it was a flow model when the graph was built
            return await asyncio.to_thread(served.model.predict, sessions)
        # Each call names its version, so the stages never answer from another one.
        if served.in_object_store is None:
            served.in_object_store = ray.put(served.packed)
        return await self._selectors[served.name].remote(
            (served.model.version, served.in_object_store), sessions
        )


class _Stage:
    def __init__(self, config: ServerConfig) -> None:
        self._config, self._models = config, dict[str, SessionModel]()

    async def _model(self, named: tuple[str, ray.ObjectRef]) -> SessionModel:
        version, stored = named
        if version not in self._models:
            model = await asyncio.to_thread(self._load, await stored)
            self._models = dict([*self._models.items(), (version, model)][-_VERSIONS_KEPT:])
        return self._models[version]

    def _load(self, packed: Any) -> SessionModel:
        model = packed.unpack(Location.of("model"), self._config.model_settings)
        if ray.get_gpu_ids():
            import torch

            for member in model.ensemble.members.values():
                member.device = "cuda" if torch.cuda.is_available() else "cpu"
        return model


class Selector(_Stage):
    def __init__(self, config: ServerConfig, experts: list[Any]) -> None:
        super().__init__(config)
        self._experts = experts

    async def __call__(self, named: tuple[str, ray.ObjectRef], sessions: Sessions) -> Prediction:
        chosen = await asyncio.to_thread((await self._model(named)).ensemble.choose, sessions)
        # A later version may have more experts than the graph has deployments.
        places = chosen % len(self._experts)
        groups = {
            place: np.flatnonzero(places == place) for place in np.unique(places).tolist() or [0]
        }
        parts = await asyncio.gather(
            *(
                self._experts[place].remote(named, sessions[rows], chosen[rows])
                for place, rows in groups.items()
            )
        )
        order = np.argsort(np.concatenate(list(groups.values())))
        return Prediction.concatenate(parts)[order]


class Expert(_Stage):
    async def __call__(
        self, named: tuple[str, ray.ObjectRef], sessions: Sessions, chosen: np.ndarray
    ) -> Prediction:
        return await asyncio.to_thread((await self._model(named)).predict, sessions, chosen)
