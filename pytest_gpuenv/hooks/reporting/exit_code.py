"""Decides the exit code, so that a run is neither green nor retried by accident."""

from __future__ import annotations

import pytest

from pytest_gpuenv.hooks.ledger import Ledger
from pytest_gpuenv.model import EXIT_UNAVAILABLE

_OK, _FAILED = pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED
_INTERRUPTED, _NO_TESTS = pytest.ExitCode.INTERRUPTED, pytest.ExitCode.NO_TESTS_COLLECTED


def exit_code(status: int, ledger: Ledger, required: bool, selective: bool) -> int:
    """``status`` is pytest's own. A ``selective`` run has a ``-k`` or the like."""
    if status == _INTERRUPTED and ledger.stopped_by_poison:
        return _FAILED
    if status == _INTERRUPTED and required and ledger.unmet and not ledger.tests_run:
        return EXIT_UNAVAILABLE
    if status == _FAILED:
        # 69 sends the job to another runner, so one failure that may be a bug forbids it.
        machines_fault = ledger.failures and all(failure.measured for failure in ledger.failures)
        return EXIT_UNAVAILABLE if machines_fault and (required or ledger.unmet) else status
    if status not in (_OK, _NO_TESTS):
        return status
    if ledger.lost_to_poison:
        return _FAILED
    if ledger.unmet:
        return EXIT_UNAVAILABLE
    # Modules skipped at collection hold tests, though maybe none that would have been selected.
    return _OK if ledger.gated and not selective else status
