"""Steps that may fail without costing the work that is already done."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from flowsift.errors import cause_of

log = logging.getLogger(__name__)


@dataclass
class StepFailures:
    causes: dict[str, str] = field(default_factory=dict)  # by step

    @contextmanager
    def tolerated(self, step: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note(step, error)

    def note(self, step: str, error: Exception) -> None:
        if step not in self.causes:
            self.causes[step] = cause_of(error)
            log.warning("%s", self.messages()[-1])

    def messages(self) -> list[str]:
        return [f"{step} failed: {cause}" for step, cause in self.causes.items()]
