"""Watches one child, and makes a result of whatever becomes of it."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pytest_gpuenv.model import CheckResult
from pytest_gpuenv.probe.processes import Child, describe_exit, fork
from pytest_gpuenv.probe.protocol import POLL_SECONDS, Journal

_STDERR_KEPT = 2000
_STDERR_LIMIT = 4 << 20
_REASON_LIMIT = 400


class Attempt:
    """The files of one child, and what it has reported through them."""

    _child: Child

    def __init__(self, folder: Path, name: str) -> None:
        self._stderr_path = folder / f"{name}.stderr"
        self.journal = Journal(folder / f"{name}.journal")
        self.said: dict[str, Any] = {}
        self.cancelled = False
        self._facts: dict[str, Any] = {}
        self._exit_code: int | None = None
        self._seconds = 0.0

    def fork(self, work: Callable[[], None]) -> None:
        self._child = fork(work, self._stderr_path)

    def spawn(self, command: Sequence[str]) -> None:
        with self._stderr_path.open("ab") as file:
            process = subprocess.Popen(command, stderr=file, start_new_session=True)
        self._child = Child(process.pid, process.poll)

    def watch(self, timeout: float, wanted: Callable[[], bool]) -> None:
        """Return when the child ends, runs out of time or is no longer wanted."""
        try:
            while True:
                self._exit_code = self._child.exit_code()
                for event in self.journal.read_new():
                    self._facts.update(event.pop("facts", {}))
                    self.said.update(event)
                self._seconds = time.monotonic() - self._child.started
                if self._exit_code is not None:
                    return
                is_wanted = wanted()
                # A child that supervises children of its own must be left to end them.
                if "supervising" not in self.said and (self._seconds > timeout or not is_wanted):
                    self.cancelled = not is_wanted
                    return
                if self._stderr_path.stat().st_size > _STDERR_LIMIT:
                    os.truncate(self._stderr_path, 0)
                time.sleep(POLL_SECONDS)
        finally:
            self._child.end()

    @property
    def timed_out(self) -> bool:
        return self._exit_code is None and not self.cancelled

    def result(self, check_id: str, timeout: float) -> CheckResult:
        said, facts = dict(self.said), dict(self._facts)
        step = said.get("step", "")
        if said.get("status") != "passed":
            facts["step"] = step
            stderr_end = self._stderr_path.read_bytes()[-_STDERR_KEPT:]
            if stderr := stderr_end.decode(errors="replace").strip():
                facts["stderr"] = stderr
        if "status" not in said:
            where = f"during {step}" if step else "before its first step"
            if self._exit_code is None:
                reason = f"no answer within {timeout:g} s {where}"
                said.update(status="timeout", cause="check-timeout", reason=reason)
            else:
                death = describe_exit(self._exit_code)
                killed = self._exit_code < 0
                facts.update({"signal": death} if killed else {"exit_code": self._exit_code})
                reason = f"the probe died with {death} {where}"
                last_line = facts.get("stderr", "").rpartition("\n")[2]
                if last_line.isprintable() and last_line.isascii() and last_line:
                    reason += f": {last_line[-160:]}"
                said.update(status="crashed", cause="check-crashed", reason=reason)
        reason = " ".join(said["reason"].split())[:_REASON_LIMIT]
        cause, seconds = said.get("cause"), round(self._seconds, 3)
        return CheckResult(check_id, said["status"], reason, cause, seconds=seconds, facts=facts)
