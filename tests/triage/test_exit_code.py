"""The exit code, as docs/ci.md states it. tests/plugin/test_ci.py has the wiring."""

from itertools import combinations

import pytest

from pytest_gpuenv.model import Failure, Gated
from pytest_gpuenv.triage import exit_code as codes
from pytest_gpuenv.triage.ledger import Ledger, Update
from pytest_gpuenv.triage.tally import Phase, Tally

EVENTS = {
    "ran": lambda ledger: ledger.tally.add(Phase("test_it", "call", "passed")),
    "bug": lambda ledger: ledger.add_failure(Failure("bug", "call")),
    "machine": lambda ledger: ledger.add_failure(Failure("gpu", "call", measured=True)),
    "gated": lambda ledger: ledger.add_gated(Gated("test_it.py", "skip", "no-driver")),
    "unmet": lambda ledger: ledger.absorb(Update(unmet=("torch",))),
    "too-few": lambda ledger: ledger.require_min_tests(1),
    "stopped": lambda ledger: ledger.absorb(Update(stopped_by_poison=True)),
    "victims": lambda ledger: ledger.absorb(Update(lost_to_poison=True)),
    "required": lambda ledger: None,
    "selective": lambda ledger: None,
}


def exit_code(status, events):
    ledger = Ledger(Tally())
    for event in events:
        EVENTS[event](ledger)
    return codes.exit_code(status, ledger, "required" in events, "selective" in events)


@pytest.mark.parametrize(
    ("status", "events", "expected"),
    [
        (0, "ran gated required", 0),
        (0, "ran too-few", 69),
        (0, "ran required unmet", 69),
        (0, "ran victims too-few", 1),
        (1, "ran machine", 1),
        (1, "ran machine required", 69),
        (1, "ran machine too-few", 69),
        (1, "ran machine bug required unmet", 1),
        (1, "ran required unmet", 1),
        (2, "required unmet", 69),
        (2, "ran required unmet", 2),
        (2, "ran stopped", 1),
        (3, "required unmet", 3),
        (4, "required unmet", 4),
        (5, "", 5),
        (5, "gated", 0),
        (5, "gated selective", 5),
        (5, "gated too-few", 69),
    ],
)
def test_each_ending(status, events, expected):
    assert exit_code(status, events.split()) == expected


def test_a_run_with_a_bug_is_never_green_or_sent_elsewhere():
    others = [event for event in EVENTS if event != "bug"]
    runs = [events for size in range(len(others) + 1) for events in combinations(others, size)]
    assert {exit_code(1, ["bug", *events]) for events in runs} == {1}


def test_the_codes_are_pytests():
    names = ("OK", "TESTS_FAILED", "INTERRUPTED", "NO_TESTS_COLLECTED")
    ours = [codes.OK, codes.FAILED, codes.INTERRUPTED, codes.NO_TESTS]
    assert ours == [pytest.ExitCode[name] for name in names]
