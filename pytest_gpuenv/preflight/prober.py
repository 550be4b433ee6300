"""Starts probe servers in one fixed environment."""

import os
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from pytest_gpuenv.checks import Check
from pytest_gpuenv.model import CheckResult
from pytest_gpuenv.probe.client import Client, Progress
from pytest_gpuenv.probe.protocol import Plan


@dataclass(frozen=True)
class Prober:
    """Everything that a probe depends on. An experiment is ``dataclasses.replace`` of one."""

    checks: Mapping[str, Check]
    timeout: float
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    sys_path: tuple[str, ...] = field(default_factory=lambda: tuple(map(str, sys.path)))
    # Tests change folder, and a search path may hold relative entries.
    folder: Path = field(default_factory=Path.cwd)
    devices: int = 1
    cache_folder: str | None = None
    device_lock: str | None = None
    driver_file: str | None = None
    progress: Progress | None = None
    # Where a speculative server says that the driver hangs, while pytest may be unable to.
    alarm: int | None = None
    delay: float = 0.0

    def start(
        self, targets: Iterable[str], known: Iterable[CheckResult] = (), speculative: bool = False
    ) -> Client:
        plan = Plan(
            checks=tuple(self.checks.values()),
            targets=tuple(targets),
            known=tuple(known),
            sys_path=self.sys_path,
            owner=os.getpid(),
            timeout=self.timeout,
            devices=self.devices,
            speculative=speculative,
            cache_folder=self.cache_folder,
            device_lock=self.device_lock,
            driver_file=self.driver_file,
            delay=self.delay,
        )
        return Client(plan, self.environ, self.folder, self.alarm if speculative else None)

    def run(
        self, targets: Collection[str], known: Iterable[CheckResult] = (), patience: float = inf
    ) -> dict[str, CheckResult]:
        """Run the targets and what they need, and return their results with the known ones."""
        with closing(self.start(targets, known)) as client:
            client.wait(targets, self.progress, patience)
            return client.results
