"""Decides the exit code, so that a run is neither green nor retried by accident."""

from pytest_gpuenv.model import EXIT_UNAVAILABLE
from pytest_gpuenv.triage.ledger import Ledger

OK, FAILED, INTERRUPTED, NO_TESTS = 0, 1, 2, 5  # pytest's own


def exit_code(status: int, ledger: Ledger, required: bool, selective: bool) -> int:
    """``status`` is pytest's own. A ``selective`` run has a ``-k`` or the like."""
    if status == INTERRUPTED and ledger.stopped_by_poison:
        return FAILED
    if status == INTERRUPTED and required and ledger.stopped_before_any_test:
        return EXIT_UNAVAILABLE
    if status == FAILED:
        # 69 sends the job to another runner, so one failure that may be a bug forbids it.
        machines_fault = ledger.failures and all(failure.measured for failure in ledger.failures)
        return EXIT_UNAVAILABLE if machines_fault and (required or ledger.unmet) else status
    if status not in (OK, NO_TESTS):
        return status
    if ledger.lost_to_poison:
        return FAILED
    if ledger.unmet:
        return EXIT_UNAVAILABLE
    # Modules skipped at collection hold tests, though maybe none that would have been selected.
    return OK if ledger.gated and not selective else status
