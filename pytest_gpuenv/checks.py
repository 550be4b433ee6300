"""What a check is, and how it reports."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from pytest_gpuenv.machine import Build
from pytest_gpuenv.model import Value


@dataclass(frozen=True)
class Check(Value):
    """A check that runs in a child process of its own.

    ``target`` is ``"module:function"``. The function takes a :class:`Probe` and then the
    ``arguments``. It passes by returning, with an optional line that says what it found,
    and fails by raising.
    ``framework`` is the top-level module that it uses, which is imported once for all its
    checks. A check that ``uses_device`` never runs beside another that does.
    """

    id: str
    target: str
    needs: tuple[str, ...] = ()
    framework: str | None = None
    uses_device: bool = True
    arguments: tuple[str, ...] = ()


class CheckFailed(Exception):
    """The thing checked is there, and broken. ``reason`` is one line of measured fact."""

    status = "failed"

    def __init__(self, reason: str, cause: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.cause = cause


class CheckAbsent(CheckFailed):
    """The thing checked is not there: no hardware, no driver, or no such package."""

    status = "absent"


class CheckInconclusive(CheckFailed):
    """The check could not tell. It is shown, and gates nothing."""

    status = "inconclusive"


class Probe:
    """A running check's line to its supervisor. What it sends survives a crash or a hang.

    ``devices`` is how many devices the run needs; a check uses no others. ``builds`` has the
    frameworks that are installed.
    """

    def __init__(
        self,
        send: Callable[[Mapping[str, Any]], None],
        devices: int = 1,
        builds: Mapping[str, Build] | None = None,
    ) -> None:
        self._send = send
        self.devices = devices
        self.builds = builds or {}

    def step(self, name: str) -> None:
        """Name the operation that comes next, such as ``"cuInit"``."""
        self._send({"step": name})

    def facts(self, **facts: object) -> None:
        """Record measurements. Values must be JSON data; a later one replaces an earlier."""
        self._send({"facts": facts})


def load_target(target: str) -> Any:
    """Import ``"module:function"``, and return the function."""
    module, _, name = target.partition(":")
    return getattr(import_module(module), name)
