"""A client for a flowsift server."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self, TypedDict
from urllib.parse import quote

import httpx
import pyarrow as pa

from flowsift.errors import InputError, check_uri
from flowsift.io.inputs import open_raw
from flowsift.io.storage import Location, PathLike

if TYPE_CHECKING:
    import pandas as pd

ARROW = "application/vnd.apache.arrow.stream"
TOKEN_VARIABLE = "FLOWSIFT_TOKEN"


class ServedModel(TypedDict):
    name: str
    version: str
    method: str
    classes: list[str]
    benign: str | None
    inputs: list[str]  # content types
    columns: list[str]  # that a table needs


class ServerError(InputError):
    """The server refused a request, or could not be reached (`status` None)."""

    def __init__(
        self, message: str, status: int | None = None, retry_after_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.retry_after_s = status, retry_after_s


class Client:
    """`token` defaults to FLOWSIFT_TOKEN."""

    def __init__(self, url: str, *, token: str | None = None, timeout_s: float = 300) -> None:
        token = token or os.environ.get(TOKEN_VARIABLE)
        if not url.lower().startswith(("http://", "https://")):
            raise InputError("a server's address starts with http:// or https://")
        check_uri(url)
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise InputError(f"{url}: {error}") from None
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        may_proxy = address.host not in ("127.0.0.1", "localhost", "::1")
        self._http = httpx.Client(
            base_url=address, headers=headers, timeout=timeout_s, trust_env=may_proxy
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def models(self) -> list[ServedModel]:
        return list(self._ask("GET", "/v1/models").json()["models"])

    def model(self, name: str) -> ServedModel:
        described: ServedModel = self._ask("GET", f"/v1/models/{quote(name, safe='')}").json()
        return described

    def classify(
        self, name: str, source: "PathLike | pd.DataFrame", *, explain: bool = False
    ) -> "pd.DataFrame":
        """`classify`'s rows for a capture, a table file or a DataFrame. `attrs` has the version."""
        table = self.classify_to_arrow(name, source, explain=explain)
        frame = table.to_pandas()
        frame.attrs = {"version": table.schema.metadata[b"version"].decode()}
        return frame

    def classify_to_arrow(
        self, name: str, source: "PathLike | Location | pd.DataFrame", *, explain: bool = False
    ) -> pa.Table:
        return self._post(f"/v1/models/{quote(name, safe='')}/classify", source, explain=explain)

    def attacks(self, capture: PathLike) -> "pd.DataFrame":
        """The rows of `attacks`."""
        return self._post("/v1/attacks", capture).to_pandas()

    def _post(
        self, path: str, source: "PathLike | Location | pd.DataFrame", **parameters: bool
    ) -> pa.Table:
        with ExitStack() as stack:
            content: bytes | Iterator[bytes]
            if hasattr(source, "columns"):
                table, sink = pa.Table.from_pandas(source, preserve_index=False), io.BytesIO()
                with pa.ipc.new_stream(sink, table.schema) as writer:
                    writer.write_table(table)
                content, kind, file = sink.getvalue(), ARROW, "DataFrame"
            else:
                file, stream = stack.enter_context(open_raw(source))
                content, kind = iter(lambda: stream.read(1 << 20), b""), "application/octet-stream"
            reply = self._ask(
                "POST",
                path,
                content=content,
                params={"file": file, **parameters},
                headers={"Content-Type": kind, "Accept": ARROW},
            )
        return pa.ipc.open_stream(reply.content).read_all()

    def _ask(self, method: str, path: str, **request: Any) -> httpx.Response:
        try:
            reply = self._http.request(method, path, **request)
        except httpx.HTTPError as error:
            raise ServerError(f"{self._http.base_url}: {error}") from error
        if not reply.is_success:
            is_ours = reply.headers.get("Content-Type") == "application/json"
            cause = is_ours and reply.json().get("error")
            wait = reply.headers.get("Retry-After", "")
            raise ServerError(
                cause or f"{self._http.base_url}: {reply.status_code} {reply.reason_phrase}",
                reply.status_code,
                float(wait) if wait.isdigit() else None,
            )
        return reply
