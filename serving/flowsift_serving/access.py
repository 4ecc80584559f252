"""Who may use the server."""

import hashlib
import hmac
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def token_digest(token: str) -> str:
    """What the server keeps in place of the token."""
    return hashlib.sha256(token.encode()).hexdigest() if token else ""


def check_access(headers: dict[bytes, bytes], listener: str, digest: str) -> None:
    """With a token, callers must present it. Without one, they must be on this machine."""
    if digest:
        scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(token_digest(token), digest):
            raise HTTPException(
                401, "a valid bearer token is required", {"WWW-Authenticate": "Bearer"}
            )
    elif not is_loopback(listener):
        raise HTTPException(
            403, "to be reached beyond loopback, this server needs a token in FLOWSIFT_TOKEN"
        )
    elif not (
        _is_local(b"//" + headers.get(b"host", b"localhost"))
        and _is_local(headers.get(b"origin", b"//localhost"))
    ):
        # Otherwise any web page open in a browser here could use the server.
        raise HTTPException(403, "without a token, the Host and Origin must be loopback")


@lru_cache(maxsize=64)
def _is_local(url: bytes) -> bool:
    try:
        return is_loopback(urlsplit(url.decode("latin-1")).hostname or "")
    except ValueError:
        return False
