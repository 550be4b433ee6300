"""Holds ``--gpu-require`` and ``--gpu-min-tests`` against a run that a conftest ends green."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import pytest

from pytest_gpuenv.hooks.gating.preparation import UNCHECKED, unmet_parts
from pytest_gpuenv.hooks.reporting.delivery import Delivery
from pytest_gpuenv.hooks.shared import Checks, Settings, Shield
from pytest_gpuenv.model import EXIT_UNAVAILABLE, Run
from pytest_gpuenv.triage.ledger import Ledger, Update

_GREEN = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


@dataclass(eq=False)
class EarlyExitGuard:
    """``pytest.exit("no GPU", returncode=0)`` skips the hooks that enforce them."""

    settings: Settings
    checks: Checks
    ledger: Ledger
    delivery: Delivery
    shield: Shield
    gpus_are_elsewhere: bool
    _exited: bool = False
    _in_session: bool = False

    def pytest_keyboard_interrupt(self) -> None:
        self._exited = True

    def pytest_sessionstart(self) -> None:
        self._in_session = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        yield  # An exit from a conftest's part of this, or its summary, calls no hook at all.
        self._in_session = False

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self) -> Generator[None, int, int]:
        status = yield
        if (self._exited or self._in_session) and status in _GREEN and self.finds_unmet():
            self.delivery.without_session(Run("interrupted", EXIT_UNAVAILABLE))
            return EXIT_UNAVAILABLE
        return status

    def finds_unmet(self) -> bool:
        self.ledger.require_min_tests(self.settings.min_tests)
        if (require := self.settings.require) and not self.ledger.tally.tests_run:
            unmet: tuple[str, ...] = UNCHECKED
            if not self.gpus_are_elsewhere:
                # pytest has run its cleanups by now, so this one is ours to do.
                with closing(self.checks.preflight):
                    self.checks.register_others()
                    required = require.read(self.checks.registered)
                    unmet = unmet_parts(required, self.checks, self.shield)
            self.ledger.absorb(Update(unmet=unmet))
        return bool(self.ledger.unmet)
