"""The line between a poisoned pytest and the fresh one that runs its tests."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from pytest_gpuenv.hooks.shared import Process
from pytest_gpuenv.probe.processes import describe_exit
from pytest_gpuenv.probe.protocol import Journal, python_command

CHILD_MODULE = "pytest_gpuenv.hooks.restart.child"
POLL_SECONDS = 0.001
_EXIT_SECONDS = 30
_NOTICE_SECONDS = 0.5
_INTERRUPT_SECONDS = 3.0


class ChildDied(Exception):
    """The first line says how, and the rest is the end of the child's output."""


def identity(item: pytest.Item) -> list[str]:
    """A node id, and a stand-in for one that holds an address, a time or a random number."""
    indices = getattr(getattr(item, "callspec", None), "indices", {})
    parent = item.parent.nodeid if item.parent else ""
    name = getattr(item, "originalname", item.name)
    return [item.nodeid, f"{parent}::{name}{sorted(indices.items())}"]


class Link:
    def __init__(self, config: pytest.Config, parent: Process) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="gpuenv-relay-"))
        self._orders = Journal(self._folder / "orders")
        self._answers = Journal(self._folder / "answers")
        self._unread: deque[dict[str, Any]] = deque()
        self._log = self._folder / "output"
        basetemp = config.getoption("basetemp", None)
        self.send(
            {
                "parent": os.getpid(),
                "args": list(map(str, config.invocation_params.args)),
                "plugins": list(config.invocation_params.plugins or ()),
                "can_capture": config.pluginmanager.has_plugin("capturemanager"),
                "sys_path": parent.initial_sys_path,
                "workerinput": getattr(config, "workerinput", None),
                # pytest empties its base folder when it starts.
                "basetemp": basetemp and f"{basetemp}-{self._folder.name}",
            }
        )
        # pytest-cov combines the files whose names extend its own.
        coverage = parent.initial_environ.get("COVERAGE_FILE", ".coverage")
        environ = {**parent.initial_environ, "COVERAGE_FILE": f"{coverage}.{self._folder.name}"}
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                python_command(CHILD_MODULE, str(self._folder)),
                cwd=config.invocation_params.dir,
                env=environ if config.getoption("cov_source", None) else parent.initial_environ,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def send(self, order: dict[str, Any]) -> None:
        self._orders.append(order)

    def receive(self) -> dict[str, Any]:
        while not self._unread:
            exit_code = self._process.poll()
            self._unread += self._answers.read_new()
            if self._unread:
                break
            if exit_code is not None:
                output = self._log.read_bytes()[-4000:].decode(errors="replace")
                death = f"the restarted pytest ended with {describe_exit(exit_code)}"
                raise ChildDied(f"{death}\n{output}")
            time.sleep(POLL_SECONDS)
        return self._unread.popleft()

    def interrupt(self) -> None:
        """Pass Ctrl-C on. A second one would cut the fixtures' teardown short."""
        if self._was_interrupted(_NOTICE_SECONDS):  # A terminal signals the whole group.
            return
        with suppress(ValueError):  # Windows cannot signal a single process.
            self._process.send_signal(signal.SIGINT)
        if not self._was_interrupted(_INTERRUPT_SECONDS):
            self._process.kill()

    def _was_interrupted(self, patience: float) -> bool:
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline and self._process.poll() is None:
            self._unread += self._answers.read_new()
            if any("interrupted" in message for message in self._unread):
                return True
            time.sleep(POLL_SECONDS)
        return False

    def close(self) -> list[dict[str, Any]]:
        """Let the child end, and return what it said on its way out."""
        self.send({"test": None})
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            return [*self._unread, *self._answers.read_new()]
        finally:
            self._process.kill()
            self._process.wait()
            shutil.rmtree(self._folder, ignore_errors=True)
