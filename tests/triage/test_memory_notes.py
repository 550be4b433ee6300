import pytest

from pytest_gpuenv.triage.memory import Holding, Usage
from pytest_gpuenv.triage.memory_notes import is_held_by_run, observe_memory

GIB = 1 << 30
ASKED = "CUDA out of memory. Tried to allocate {} GiB"
SHARED = Usage(0, 0, 16 * GIB, (Holding("stranger", 9 * GIB, 42), Holding("this-test", 7 * GIB, 1)))


def gpu(kind, gibibytes):
    """A 16 GiB card on which one holder has that much."""
    used = int(gibibytes * GIB)
    return Usage(0, 16 * GIB - used, 16 * GIB, (Holding(kind, used, 42, "train"),))


@pytest.mark.parametrize(
    ("usage", "error", "holder", "said"),
    [
        (gpu("this-test", 15.9), "out of memory", "this-test", "this test holds 15.9 GiB"),
        (gpu("earlier-tests", 15.9), "out of memory", "earlier-tests", "earlier tests left"),
        (gpu("sibling", 15.9), "out of memory", "sibling", "another worker of this run, pid 42"),
        (gpu("stranger", 15.9), "out of memory", "stranger", "pid 42 (train) holds"),
        (gpu(None, 15.9), "out of memory", None, "which may be this run's"),
        (gpu("stranger", 12), ASKED.format(8), "stranger", "GPU 0 has 4.0 GiB of 16.0 GiB free"),
        (gpu("stranger", 15.9), ASKED.format(900), "this-test", "more than this GPU has at all"),
        (SHARED, "out of memory", None, "holds 9.0 GiB; this test holds 7.0 GiB"),
        (gpu("stranger", 9), "out of memory", None, "7.0 GiB of 16.0"),
    ],
)
def test_who_is_said_to_hold_the_memory(usage, error, holder, said):
    observed = observe_memory(usage, error, is_fresh=True)
    assert (observed.facts.get("memory_holder"), said in " ".join(observed.lines)) == (holder, True)
    assert bool(observe_memory(usage, error, is_fresh=False).lines) == (holder == "stranger")


@pytest.mark.parametrize(
    ("cause", "usage", "holds_context", "is_ours"),
    [
        ("device-busy", gpu("stranger", 1), True, True),
        ("device-busy", gpu("stranger", 1), False, False),
        ("device-busy", gpu("sibling", 1), False, True),
        ("out-of-memory", None, True, True),
        ("out-of-memory", None, False, False),
        ("out-of-memory", gpu("stranger", 15.9), True, False),
        ("cudnn-not-initialized", gpu("this-test", 15.9), True, True),
        ("cudnn-not-initialized", gpu("this-test", 1), True, False),
    ],
)
def test_when_the_run_itself_explains_a_failed_check(cause, usage, holds_context, is_ours):
    assert is_held_by_run(cause, usage, holds_context) == is_ours
