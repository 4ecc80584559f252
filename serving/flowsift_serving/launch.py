"""`serve`: start the graph on Ray Serve, and stop it again."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

from flowsift.client import TOKEN_VARIABLE
from flowsift.config import Overrides, as_mapping, validate
from flowsift.errors import InputError
from flowsift.execution import connection
from flowsift.io.ports import check_free
from flowsift.io.storage import Location, PathLike
from flowsift.models.sessions.model import SessionModel
from flowsift.workflows.models import fetch, is_tracked, served_name
from flowsift_serving.access import is_loopback
from flowsift_serving.settings import ServerConfig
from flowsift_serving.versions import ModelVersion

Models = PathLike | Sequence[PathLike] | Mapping[str, PathLike]
APPLICATION = "flowsift"
_SHORTEST_TOKEN = 16
SERVE_ENVIRONMENT = {
    # Our routes never block the loop, so Serve's extra threads would only add hand-offs.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_LOG_TO_STDERR": "0",
}


def serve(
    models: Models = (),
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    layout: Literal["together", "split"] = "together",
    settings: Overrides = (),
    on_ready: Callable[[dict[str, Any]], None] = lambda ready: None,
) -> None:
    """Serve models until interrupted. `settings` are the server's, or else every model's."""
    config = server_config(models, {"layout": layout} | as_mapping(settings))
    with running(config, host, port) as url, suppress(KeyboardInterrupt):
        on_ready({"url": url, "models": list(config.models)})
        threading.Event().wait()


def server_config(models: Models, settings: Overrides = ()) -> ServerConfig:
    tree: dict[str, Any] = {"models": _named(models), "model_settings": {}}
    for key, value in as_mapping(settings).items():
        group, dot, name = key.partition(".")
        if group not in ServerConfig.model_fields:
            tree["model_settings"][key] = value
        elif dot:
            tree.setdefault(group, {})[name] = value
        else:
            tree[key] = value
    return validate(ServerConfig, tree, "settings")


@contextmanager
def running(config: ServerConfig, host: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
    """Yields the server's URL once its models answer."""
    if not is_loopback(host) and len(os.environ.get(TOKEN_VARIABLE, "")) < _SHORTEST_TOKEN:
        raise InputError(
            f"to listen on {host}, set {TOKEN_VARIABLE} to a secret of {_SHORTEST_TOKEN} characters"
            " or more"
        )
    port = check_free(host, port)
    networks = 0
    for name, source in config.models.items():  # a bad model is refused before Ray starts
        model = ModelVersion.of(name, fetch(source), source, config).model
        networks += sum(model.ensemble.is_network_route()) if isinstance(model, SessionModel) else 0
    is_embedded = not connection.is_configured()
    for name, value in SERVE_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    with connection.connected() as capacity:
        from ray import serve as ray_serve

        from flowsift_serving.graph import application

        each = config.experts.gpus
        needed = each * max(networks * config.experts.min_replicas * (config.layout == "split"), 1)
        if needed > capacity.most_gpus:
            raise InputError(
                f"experts.gpus={each:g} needs {needed:g} GPU(s) for these models, but this cluster"
                f" can have at most {capacity.most_gpus:g}"
            )
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        quiet = {"log_level": "ERROR", "enable_access_log": False}
        ray_serve.start(
            proxy_location="HeadOnly",
            http_options={"host": host, "port": port},
            logging_config=quiet,
        )
        try:
            ray_serve.run(application(config), name=APPLICATION)
            yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
        finally:
            if not is_embedded:  # an embedded cluster takes the application down with it
                ray_serve.delete(APPLICATION)


def _named(models: Models) -> dict[str, str]:
    listed = [models] if isinstance(models, str | os.PathLike) else models
    pairs = listed.items() if isinstance(listed, Mapping) else map(_pair, listed)
    named: dict[str, str] = {}
    for name, model in pairs:
        if name in named or not name or "/" in name:
            raise InputError(
                f"{model}: '{name}' cannot be its name, or is taken. Give it another, as"
                f" NAME={model}"
            )
        is_uri = is_tracked(model) or "://" in os.fspath(model)
        named[name] = os.fspath(model) if is_uri else Location.of(model).path
    return named


def _pair(given: PathLike) -> tuple[str, PathLike]:
    argument = os.fspath(given)
    name, equals, model = argument.partition("=")
    is_named = equals and "/" not in name and not os.path.exists(argument)
    return (name, model) if is_named else (served_name(argument), argument)
