"""Experts, one a file. Subclass `FittedExpert` or `NetworkExpert` and `register` it to add one."""

from flowsift.config import Settings
from flowsift.data.sessions.views import Sessions
from flowsift.experts.base import Expert, FittedExpert, NetworkExpert
from flowsift.experts.registry import create, names, register

__all__ = [
    "Expert",
    "FittedExpert",
    "NetworkExpert",
    "Sessions",
    "Settings",
    "create",
    "names",
    "register",
]
