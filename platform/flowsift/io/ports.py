"""TCP ports to listen on."""

import os
import socket

from flowsift.errors import InputError


def check_free(host: str, port: int) -> int:
    """The port, if it can be listened on. For 0, one that can."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as listener:
            return int(listener.getsockname()[1])
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number and number > 0 else error
        raise InputError(f"cannot listen on {host}:{port}: {cause}") from error
