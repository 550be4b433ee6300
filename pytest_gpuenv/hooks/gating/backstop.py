"""Holds ``--gpu-require`` and ``--gpu-min-tests`` against a run that a conftest ends green."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

import pytest

from pytest_gpuenv.hooks.activation import register_checks
from pytest_gpuenv.hooks.gating.gate import UNCHECKED, unmet_parts
from pytest_gpuenv.hooks.ledger import News
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import EXIT_UNAVAILABLE, Run

_GREEN = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class Backstop:
    """``pytest.exit("no GPU", returncode=0)`` skips the hooks that enforce them."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._exited = False
        self._began = False

    def pytest_keyboard_interrupt(self) -> None:
        self._exited = True

    def pytest_sessionstart(self) -> None:
        self._began = True

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self) -> Generator[None, int, int]:
        status = yield
        # An exit from a conftest's pytest_sessionfinish calls no hook at all.
        cut_short = self._exited or (self._began and not self._state.reporter.has_set_exit_code)
        if cut_short and status in _GREEN and self.finds_unmet():
            self._state.reporter.deliver_without_session(Run("interrupted", EXIT_UNAVAILABLE))
            return EXIT_UNAVAILABLE
        return status

    def finds_unmet(self) -> bool:
        state, require = self._state, self._state.settings.require
        state.reporter.require_min_tests()
        if require and not state.ledger.tests_run:
            if getattr(state.config.known_args_namespace, "tx", None):  # The GPUs are elsewhere.
                state.tell(News(unmet=UNCHECKED))
            else:
                # pytest has run its cleanups by now, so this one is ours to do.
                with closing(state.preflight):
                    register_checks(state)
                    required = require.read(state.preflight.prober.checks)
                    state.tell(News(unmet=unmet_parts(state, required)))
        return bool(state.ledger.unmet)
