"""What a GPU test gets. tests/plugin/test_gating.py has the wiring."""

from dataclasses import replace

import pytest

from pytest_gpuenv.triage.gate import decide, decide_after_poisoning
from tests.triage.machines import BROKEN_TORCH, HEALTHY, HUNG, NO_DRIVER, needs

SITUATIONS = {
    "works": (HEALTHY, "torch"),
    "absent": (NO_DRIVER, "torch"),
    "too-small": (HEALTHY, "devices=2"),
    "broken": (BROKEN_TORCH, "torch"),
    "deadly": (HUNG, "device"),
}


def actions(policy, own_policy=None, runxfail=False):
    return [
        decide(replace(needs(text), policy=own_policy), machine.results, policy, runxfail).action
        for machine, text in SITUATIONS.values()
    ]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("auto", [None, "skip", "skip", "xfail", "xfail"]),
        ("skip", [None, "skip", "skip", "skip", "skip"]),
        ("xfail", [None, "xfail", "xfail", "xfail", "xfail"]),
        ("try", [None, None, None, None, "xfail"]),
    ],
)
def test_each_policy_in_each_situation(policy, expected):
    assert actions(policy) == expected
    assert actions("xfail", own_policy=policy) == expected
    assert actions(policy, runxfail=True) == [action and "skip" for action in expected]


def test_a_run_that_only_counts_knows_the_obstacle_and_stops_nothing():
    assert actions(None, own_policy="skip") == [None] * len(SITUATIONS)
    assert decide(needs("torch"), NO_DRIVER.results, None).obstacle.cause == "no-driver"


@pytest.mark.parametrize(
    ("culprit", "on_poison", "action"),
    [
        (None, "skip", None),
        ("test_it", "skip", None),
        ("test_other", "skip", "skip"),
        ("test_other", "restart", "skip"),
        ("test_other", "continue", None),
    ],
)
def test_after_a_poisoning(culprit, on_poison, action):
    decision = decide_after_poisoning(needs("device"), "test_it", culprit, on_poison)
    assert (decision and decision.action) == action
