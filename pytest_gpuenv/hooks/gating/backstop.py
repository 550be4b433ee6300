"""Holds ``--gpu-require`` against a run that a conftest ends early, and green."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

import pytest

from pytest_gpuenv.hooks.activation import register_checks
from pytest_gpuenv.hooks.gating.gate import unmet_parts
from pytest_gpuenv.hooks.ledger import News
from pytest_gpuenv.hooks.settings import Needs
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import EXIT_UNAVAILABLE, Run


class Backstop:
    """``pytest.exit("no GPU", returncode=0)`` skips the hook that enforces the requirement."""

    def __init__(self, state: RunState, require: Needs) -> None:
        self._state = state
        self._require = require
        self._exited = False

    def pytest_keyboard_interrupt(self) -> None:
        self._exited = True

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self) -> Generator[None, int, int]:
        status = yield
        state = self._state
        green = status in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if not (self._exited and green) or state.ledger.tests_run:
            return status
        # pytest has run its cleanups by now, so this one is ours to do.
        with closing(state.preflight):
            register_checks(state)
            unmet = unmet_parts(state, self._require.read(state.preflight.prober.checks))
        if not unmet:
            return status
        state.tell(News(unmet=unmet))
        state.reporter.deliver_without_session(Run("interrupted", EXIT_UNAVAILABLE))
        return EXIT_UNAVAILABLE
