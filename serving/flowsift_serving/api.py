"""The HTTP routes, as a plain ASGI application: a framework would double a small request's cost."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl

import orjson
import yaml
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from flowsift.client import ARROW
from flowsift.errors import InputError, LimitError, suggestion
from flowsift_serving import bodies
from flowsift_serving.access import check_access
from flowsift_serving.metrics import Metrics
from flowsift_serving.service import ClassifyRequest, RemotePredict, Service, describe
from flowsift_serving.settings import ServerConfig
from flowsift_serving.versions import ModelVersion, ServedModels

_MODEL_ROUTE = re.compile(r"/v1/models/([^/]+)(/classify)?")
_PAGES = {
    "/": "index.html",
    "/docs": "docs.html",
    **{f"/static/{name}": name for name in ("page.js", "docs.js", "common.js", "style.css")},
}
_ATTACKS = "/v1/attacks"
_ROUTES = (*_PAGES, "/openapi.json", "/healthz", "/metrics", "/v1/models", _ATTACKS)
_MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_HEALTH_TIMEOUT_S = 10
_CLIENT_GONE = 499

log = logging.getLogger("ray.serve")


class Api:
    def __init__(
        self,
        config: ServerConfig,
        token_digest: str,
        remote_predict: RemotePredict | None = None,
        shared_counters: Any = None,
    ) -> None:
        self.models, self._limits, self._digest = ServedModels(config), config.limits, token_digest
        self._metrics = Metrics(self.models, shared_counters)
        self._service = Service(config.limits, self._metrics, remote_predict)
        self._in_progress = self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, route = time.perf_counter(), _MODEL_ROUTE.fullmatch(scope["path"])
        try:
            response = await self._route(scope, receive, route)
        except HTTPException as refusal:
            response = _json(
                {"error": refusal.detail}, refusal.status_code, dict(refusal.headers or {})
            )
        except InputError as error:
            status = (
                413
                if isinstance(error, LimitError)
                else 415
                if isinstance(error, bodies.UnsupportedTypeError)
                else 400
            )
            response = _json({"error": str(error).encode(errors="replace").decode()[:2000]}, status)
        except Exception:
            log.exception("a request failed")
            response = _json({"error": "the server failed; its log has the cause"}, 500)
        if route and route[2]:
            name = route[1] if route[1] in self.models.current else ""
            self._metrics.count_request(name, response.status_code, time.perf_counter() - started)
        await response(scope, receive, send)

    async def _route(self, scope: Scope, receive: Receive, route: re.Match[str] | None) -> Response:
        path, headers = scope["path"], dict(scope["headers"])
        if not (route or path in _ROUTES):
            raise HTTPException(404, "no such route; see /docs")
        allowed = ("POST",) if (route and route[2]) or path == _ATTACKS else ("GET", "HEAD")
        if scope["method"] not in allowed:
            raise HTTPException(
                405, f"this route takes {allowed[0]}", {"Allow": ", ".join(allowed)}
            )
        if path in _PAGES:
            return Response(
                _static(_PAGES[path]),
                headers=_PAGE_HEADERS,
                media_type=_MEDIA_TYPES[_PAGES[path].rpartition(".")[2]],
            )
        if path == "/openapi.json":
            return _json(yaml.safe_load(_static("openapi.yaml")))
        if path == "/healthz":
            return await self._health()
        check_access(headers, scope["server"][0], self._digest)
        if path == "/metrics":
            return Response(await self._metrics.text(), media_type="text/plain; version=0.0.4")
        if path == _ATTACKS:
            return await self._attacks(scope, headers, receive)
        if not route:
            return _json(
                {
                    "models": list(map(self._described, self.models.current.values())),
                    "limits": self._limits.model_dump(),
                }
            )
        served = self.models.current.get(route[1])
        if served is None:
            raise HTTPException(
                404, f"no model is called '{route[1]}'. {suggestion(route[1], self.models.current)}"
            )
        return (
            await self._classify(served, scope, headers, receive)
            if route[2]
            else _json(self._described(served))
        )

    def _described(self, served: ModelVersion) -> dict[str, object]:
        return {**describe(served), "refused_update": self.models.refused.get(served.name)}

    async def _health(self) -> Response:
        try:
            async with asyncio.timeout(_HEALTH_TIMEOUT_S):
                await asyncio.gather(*map(self._service.check, self.models.current.values()))
        except Exception:
            log.exception("a model does not answer")
            return _json({"status": "a model does not answer", "ready": False}, 503)
        return _json({"status": "ok", "ready": True})

    async def _classify(
        self, served: ModelVersion, scope: Scope, headers: dict[bytes, bytes], receive: Receive
    ) -> Response:
        request = _request(scope["query_string"], headers, served)

        async def answer(body: bytes) -> bytes:
            request.body = body
            del body  # the service lets it go once it is read
            return await self._service.answer(served, request)

        return Response(
            await self._with_body(headers, receive, answer),
            headers={"X-Model-Version": served.model.version},
            media_type=request.reply_kind,
        )

    async def _attacks(
        self, scope: Scope, headers: dict[bytes, bytes], receive: Receive
    ) -> Response:
        file, reply_kind = _parameters(scope["query_string"])["file"], _reply_kind(headers)
        bodies.declared_type(_content_type(headers), None)
        answer = partial(self._service.find_attacks, file, reply_kind=reply_kind)
        return Response(await self._with_body(headers, receive, answer), media_type=reply_kind)

    async def _with_body(
        self,
        headers: dict[bytes, bytes],
        receive: Receive,
        answer: Callable[[bytes], Awaitable[bytes]],
    ) -> bytes:
        self._check_size(int(headers.get(b"content-length", 0)))
        if self._in_progress >= self._limits.queue:
            raise _busy(f"{self._limits.queue} requests are in progress")
        pieces: list[bytes] = []
        size, has_more = 0, True
        self._in_progress += 1
        try:
            while has_more:
                piece, has_more = await self._next_piece(receive)
                pieces.append(piece)
                size += len(piece)
                self._held_bytes += len(piece)
                self._check_size(size)
                if self._held_bytes > max(self._limits.held_mb * bodies.MEBIBYTE, size):
                    raise _busy(f"{self._limits.held_mb:g} MiB of requests are in progress")
            answered = answer(
                b"".join(pieces) if len(pieces) < 16 else await asyncio.to_thread(b"".join, pieces)
            )
            pieces.clear()
            return await answered
        finally:
            self._in_progress -= 1
            self._held_bytes -= size

    async def _next_piece(self, receive: Receive) -> tuple[bytes, bool]:
        try:
            async with asyncio.timeout(self._limits.silence_s):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, f"the body paused for {self._limits.silence_s:g} s") from None
        if message["type"] == "http.disconnect":
            raise HTTPException(_CLIENT_GONE, "the client hung up")
        return message.get("body", b""), message.get("more_body", False)

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_mb * bodies.MEBIBYTE:
            raise LimitError(f"the body is larger than the limit of {self._limits.body_mb:g} MiB")


def _request(query: bytes, headers: dict[bytes, bytes], served: ModelVersion) -> ClassifyRequest:
    given = _parameters(query, "explain", "row")
    explain, row = given.get("explain", "false").lower(), given.get("row")
    if explain not in ("true", "false", "1", "0") or (
        row is not None and not re.fullmatch(r"[1-9][0-9]{0,9}", row)
    ):
        raise InputError("explain is true or false, and row a number from 1")
    kind = bodies.declared_type(_content_type(headers), served.model)
    explains, number = explain in ("true", "1"), int(row) if row else None
    return ClassifyRequest(given["file"], b"", kind, _reply_kind(headers), explains, number)


def _parameters(query: bytes, *besides_file: str) -> dict[str, str]:
    given = dict(parse_qsl(query.decode("latin-1"))) if query else {}
    if others := given.keys() - {"file", *besides_file}:
        unknown = min(others)
        choices = suggestion(unknown, ("file", *besides_file))
        raise InputError(f"unknown parameter '{unknown}'. {choices}")
    return given | {"file": given.get("file", "request")[:1000]}


def _content_type(headers: dict[bytes, bytes]) -> str:
    return headers.get(b"content-type", b"").decode("latin-1")


def _reply_kind(headers: dict[bytes, bytes]) -> str:
    accept = headers.get(b"accept", b"").decode("latin-1")
    return ARROW if ARROW in accept else bodies.CSV if bodies.CSV in accept else bodies.JSON


def _busy(cause: str) -> HTTPException:
    return HTTPException(503, f"the server is full: {cause}", {"Retry-After": "1"})


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(content), status, headers, bodies.JSON)


def _static(name: str) -> bytes:
    return (files("flowsift_serving") / "static" / name).read_bytes()
