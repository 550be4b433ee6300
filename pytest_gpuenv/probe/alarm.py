"""Says that the driver hangs or crashes, while a conftest may have pytest stuck inside it."""

from __future__ import annotations

import os
from contextlib import suppress

from pytest_gpuenv.model import FATAL, CheckResult
from pytest_gpuenv.text import printable


class Alarm:
    """Takes the server's stdout for itself.

    That may be a CI job's log, which a check must not write to, nor hold open if it hangs.
    """

    def __enter__(self) -> Alarm:
        self._output: int | None = os.dup(1)
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.close(nowhere)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.__exit__)
        return self

    def __exit__(self, *_: object) -> None:
        if self._output is not None:
            os.close(self._output)
            self._output = None

    def ring_if_deadly(self, driver: CheckResult | None) -> None:
        if driver and driver.status in FATAL and self._output is not None:
            fault = printable(f"gpuenv: driver: {driver.reason} [{driver.cause}]")
            advice = "gpuenv: a conftest that calls it stops the run; --gpu-require exits 69 first"
            with suppress(OSError):
                os.write(self._output, f"{fault}\n{advice}\n".encode())
