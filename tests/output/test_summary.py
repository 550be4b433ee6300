from dataclasses import replace

import pytest

from pytest_gpuenv.model import CheckResult, Failure, Fallback, Finding, Gated, Report, Run
from pytest_gpuenv.output.summary import summarize
from tests.output.reports import (
    BAD_CUDNN,
    CUDNN_FINDING,
    DRIVERLESS,
    HEALTHY,
    broken,
    driverless,
    healthy,
    on,
    ordinary,
    out_of_memory,
    poisoning,
    ran,
)

GUESSED = Failure("t", "call", "no-driver", "environment")
MEASURED = replace(GUESSED, nodeid="u", measured=True)
UNCLEAR = Failure("v", "call", "cudnn-not-initialized", "unknown")
NO_CUPY = (*HEALTHY, CheckResult("cupy-install", "absent", "not installed", "not-installed"))
TWO_HOSTS = (*on("a", HEALTHY), *on("b", DRIVERLESS))
UNMET = Run(exit_code=69, unmet=("devices=2: 1 is visible",))

VERDICTS = [
    ("No GPU fault found", "good", healthy()),
    ("No GPU fault found", "good", healthy(run=None)),
    ("No GPU fault found", "warn", healthy(run=ran(gpu_tests_run=0))),
    ("No GPU fault found", "warn", healthy(run=ran(exit_code=3))),
    ("No verdict", "plain", Report("ok", run=ran())),
    ("No verdict", "warn", healthy(checks=(CheckResult("torch", "inconclusive"),))),
    ("No verdict", "warn", healthy(run=ran(ending="interrupted"))),
    ("Look at the code", "bad", healthy(ordinary())),
    ("Look at the code", "bad", driverless(ordinary())),
    ("Likely the code", "bad", healthy(*poisoning(3))),
    ("Look at the test that broke the CUDA context", "bad", healthy(*poisoning(3)[1:])),
    (
        "Look at the test that broke the CUDA context",
        "warn",
        healthy(gated=(Gated("t", "skip", "poisoned-context"),)),
    ),
    ("Fix the machine", "bad", broken()),
    ("Fix the machine", "bad", broken(findings=())),
    ("Fix the machine", "bad", healthy(GUESSED, MEASURED)),
    ("Likely the machine", "bad", Report("ok", failures=(GUESSED,), run=ran())),
    ("No GPU here", "warn", driverless()),
    ("No GPU here", "bad", driverless(MEASURED)),
    ("No GPU here", "bad", driverless(run=UNMET)),
    ("This machine lacks something", "warn", healthy(verdict="absent", checks=NO_CUPY)),
    ("This machine lacks something", "warn", driverless(checks=TWO_HOSTS)),
    ("Short of resources", "bad", healthy(out_of_memory())),
    ("Short of resources", "bad", broken(findings=(replace(CUDNN_FINDING, blame="resources"),))),
    ("Likely short of resources", "bad", healthy(out_of_memory(measured=False))),
    ("Cannot tell who must act", "bad", healthy(UNCLEAR)),
    ("Mixed causes: the code and the machine", "bad", broken(ordinary())),
    ("Mixed causes: the code and the machine", "bad", driverless(ordinary(), run=UNMET)),
    ("Mixed causes: the code and likely the machine", "bad", healthy(ordinary(), GUESSED)),
    ("Mixed causes: the machine and something unknown", "bad", broken(UNCLEAR)),
    ("No GPU fault found", "good", healthy(checks=NO_CUPY, run=None)),
    ("This machine lacks something", "warn", driverless(findings=(), gated=())),
    (
        "Requirement unmet",
        "warn",
        healthy(findings=(Finding("device", "requirement-unmet", "needs 2 devices"),), run=None),
    ),
    ("Requirement unmet", "bad", healthy(run=UNMET)),
    ("Look at the conftest's error", "bad", healthy(run=Run("conftest-error"))),
    ("The run died", "bad", healthy(run=ran(ending="running"))),
    ("The run died", "bad", broken(run=ran(ending="died"))),
    ("Work may have gone to the CPU", "warn", healthy(fallbacks=(Fallback("CUDA init"),))),
    ("A check found a fault", "warn", healthy(findings=(Finding("nvml", "x", "y"),))),
]


@pytest.mark.parametrize(("verdict", "tone", "report"), VERDICTS)
def test_verdict(verdict, tone, report):
    summary = summarize(report)
    assert (summary.verdict, summary.tone) == (verdict, tone)


@pytest.mark.parametrize(
    ("report", "facts"),
    [
        (healthy(), "3 checks passed. 40 GPU tests ran."),
        (healthy(run=Run(exit_code=5)), "3 checks passed. No test ran. pytest exited with 5."),
        (driverless(), "Absent: driver. No GPU test ran; 50 skipped."),
        (
            Report("ok", failures=(GUESSED,), run=ran(gpu_tests_run=0)),
            "1 failure, matched by text alone. Nothing was checked.",
        ),
        (
            Report("ok", run=Run("running", running="a.py::test")),
            "The process died in a.py::test. Nothing was checked.",
        ),
        (
            Report("ok", run=Run("conftest-error", 4)),
            "A conftest failed to import. Nothing was checked. No test ran.",
        ),
        (
            healthy(ordinary(), run=ran(ending="interrupted")),
            "The run was interrupted. 1 failure with no known GPU cause. 3 checks passed."
            " 40 GPU tests ran.",
        ),
    ],
)
def test_facts(report, facts):
    assert " ".join(summarize(report).facts) == facts


def test_a_test_that_fails_in_two_phases_counts_once():
    summary = summarize(healthy(out_of_memory(), out_of_memory(when="teardown")))
    assert [group.counts for group in summary.groups] == ["1 failed"]
    assert summary.facts[0] == "1 failure."


def test_a_later_phase_with_another_cause_is_not_hidden():
    first = out_of_memory()
    summary = summarize(healthy(first, Failure(first.nodeid, "teardown")))
    assert summary.verdict == "Mixed causes: the code and resources"
    assert [(group.cause, group.failed) for group in summary.groups] == [
        ("out-of-memory", 1),
        (None, 0),
    ]


def test_one_cause_can_have_several_owners():
    failures = out_of_memory("a"), out_of_memory("b"), out_of_memory(blame="code", measured=False)
    (group,) = summarize(healthy(*failures)).groups
    assert group.blame == "resources, likely code"


def test_victims_are_grouped_under_their_culprit():
    culprit, *victims = poisoning(7)
    (group,) = summarize(healthy(*victims, culprit)).groups
    assert group.culprits == [(culprit.nodeid, 7)]
    assert (group.examples, group.blame) == ([culprit.nodeid], "likely code")


def test_a_finding_without_tests_has_a_group_and_its_verified_fix_leads():
    finding = replace(CUDNN_FINDING, fixes=CUDNN_FINDING.fixes[::-1])
    (group,) = summarize(broken(gated=(), findings=(finding,))).groups
    assert (group.cause, group.counts) == ("cudnn-version-mismatch", "")
    assert group.fix.command == "unset LD_PRELOAD"


def test_hosts_are_named_only_when_there_are_several():
    alone = broken(checks=on("b", BAD_CUDNN), findings=on("b", [CUDNN_FINDING]))
    assert summarize(alone).groups[0].hosts == []
    summary = summarize(replace(alone, checks=alone.checks + on("a", HEALTHY)))
    assert summary.groups[0].hosts == ["b"]
    assert "Broken: cudnn-install on b." in summary.facts


def test_a_guess_adds_nothing_to_the_same_blame_measured():
    [group] = summarize(driverless(GUESSED, MEASURED)).groups
    assert group.blame == "machine"
