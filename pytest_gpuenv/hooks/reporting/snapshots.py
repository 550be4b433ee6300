"""Keeps the report files true during the run, for the day that the process dies in a test."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import pytest

from pytest_gpuenv.hooks.attachments import died_in
from pytest_gpuenv.hooks.reporting.delivery import Delivery
from pytest_gpuenv.hooks.shared import Process, Settings, Shield
from pytest_gpuenv.model import Run
from pytest_gpuenv.output import files
from pytest_gpuenv.output.markdown import markdown
from pytest_gpuenv.output.markup import code
from pytest_gpuenv.triage.ledger import Ledger

# Rewriting a report for each of 10,000 failures would take quadratic time.
_FREE_SECONDS = 1.0
_SHARE_OF_RUN = 0.03
_SLOT = "<the running test>"
_SLOT_BYTES = 1024


class _Slots:
    """Places in a file where the running test's name is replaced without rewriting the rest."""

    def __init__(self, path: Path, pieces: list[str], quote: Callable[[str], str]) -> None:
        self._quote = quote
        self._offsets = []
        content = pieces[0].encode()
        for piece in pieces[1:]:
            self._offsets.append(len(content))
            content += self._padded("") + piece.encode()
        files.write_bytes(path, content)
        self._file: BinaryIO = path.open("r+b", buffering=0)

    def fill(self, nodeid: str) -> None:
        name = self._padded(nodeid)
        for offset in self._offsets:
            self._file.seek(offset)
            self._file.write(name)

    def close(self) -> None:
        self._file.close()

    def _padded(self, nodeid: str) -> bytes:
        while len(quoted := self._quote(nodeid).encode()) > _SLOT_BYTES:
            nodeid = nodeid[: len(nodeid) * 3 // 4]
        return quoted.ljust(_SLOT_BYTES)


@dataclass(eq=False)
class Snapshots:
    """An xdist controller runs no test, and hears of a worker's death in a report."""

    settings: Settings
    process: Process
    ledger: Ledger
    delivery: Delivery
    shield: Shield

    def __post_init__(self) -> None:
        self._slots: list[_Slots] = []
        self._revision = -1
        self._started = time.monotonic()
        self._spent = 0.0

    def pytest_sessionstart(self) -> None:
        self.replace_earlier_reports()

    def replace_earlier_reports(self) -> None:
        """A report left by an earlier run must not pass for this one's."""
        self._rewrite(naming=False)
        self._revision = -1

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        allowance = _FREE_SECONDS + (time.monotonic() - self._started) * _SHARE_OF_RUN
        if self.ledger.revision != self._revision and self._spent < allowance:
            self._rewrite(naming=not self.process.is_controller)
        with suppress(OSError):
            for slots in self._slots:
                slots.fill(nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.close()

    def close(self) -> None:
        while self._slots:
            self._slots.pop().close()

    def _rewrite(self, naming: bool) -> None:
        start = time.monotonic()
        self.close()
        self._revision = self.ledger.revision
        with self.shield.around_notes():
            report = self.delivery.report(Run("running"))
            if path := _regular(self.settings.summary):
                ending = ["\nThe last test to start was ", "\n"] if naming else [""]
                self._write(path, [markdown(report) + ending[0], *ending[1:]], code)
            if naming and report.run:
                died = died_in(_SLOT, self.process.host)
                run = replace(report.run, running=_SLOT)
                report = replace(report, run=run, failures=(*report.failures, died))
            if path := _regular(self.settings.report):
                pieces = files.json_text(report).split(json.dumps(_SLOT))
                self._write(path, pieces, json.dumps)
        self._spent += time.monotonic() - start

    def _write(self, path: Path, pieces: list[str], quote: Callable[[str], str]) -> None:
        try:
            self._slots.append(_Slots(path, pieces, quote))
        except OSError:  # The final write will say so. What is there names the wrong test.
            files.discard(path)


def _regular(path: Path | None) -> Path | None:
    """A stream, such as /dev/stdout, gets the final report only."""
    if path is None or (path.parts[1:2] in (("dev",), ("proc",)) and path.parts[2] != "shm"):
        return None
    return path if path.is_file() or not path.exists() else None
