"""Keeps a fault of the plugin's own from the tests: it is reported once, and they run as usual."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_gpuenv.hooks.shared.outbox import Outbox
from pytest_gpuenv.triage.ledger import Update


@dataclass
class Shield:
    """Once it is ``faulty``, the plugin changes no outcome."""

    outbox: Outbox
    has_no_options: bool
    faulty: bool = False

    def around_checks(self) -> AbstractContextManager[None]:
        return self._catching(disabling=True)

    def around_notes(self) -> AbstractContextManager[None]:
        return self._catching(disabling=False)

    @contextmanager
    def _catching(self, disabling: bool) -> Iterator[None]:
        try:
            with _real_files():
                yield
        except (pytest.UsageError, pytest.exit.Exception):
            raise
        except Exception as error:
            # A failing test's patches are still in force, and nobody asked for a note.
            if self.has_no_options and not disabling:
                return
            self.faulty |= disabling
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(frame.filename).name}:{frame.lineno}"
            effect = "tests run unchecked" if disabling else "some notes may be missing"
            notice = f"gpuenv itself failed, so {effect}: {error!r} at {where}"
            self.outbox.send(Update(fault=notice))


def _real_files() -> AbstractContextManager[object]:
    """Records, probes and our own modules are not on a test's fake file system."""
    pyfakefs: Any = sys.modules.get("pyfakefs.fake_filesystem_unittest")
    patcher = pyfakefs and pyfakefs.Patcher.PATCHER
    return pyfakefs.Pause(patcher) if getattr(patcher, "is_patching", False) else nullcontext()
