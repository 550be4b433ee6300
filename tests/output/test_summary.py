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
    own_skips,
    poisoning,
    ran,
)

GUESSED = Failure("t", "call", "no-driver", "environment")
MEASURED = replace(GUESSED, nodeid="u", measured=True)
UNCLEAR = Failure("v", "call", "cudnn-not-initialized", "unknown")
HANDLED = replace(GUESSED, nodeid="w", blame="unknown")
TWO_HOSTS = (*on("a", HEALTHY), *on("b", DRIVERLESS))
UNMET = Run(exit_code=69, unmet=("devices=2: 1 is visible",))
H100S = CheckResult("driver", "passed", facts={"devices": [{"name": "NVIDIA H100"}] * 2})
TORCH = CheckResult("torch-install", "passed", facts={"version": "2.14.1+cu130"})
NO_CUPY = CheckResult("cupy-install", "absent", "not installed", "not-installed")
BAD_DRIVER = CheckResult("driver", "failed", "cuInit gives 999", "unknown-error")
BAD_TORCH = CheckResult("torch-install", "failed", "no libcublas", "library-not-found")


def at_fault(check, *others, **fields):
    verdict = "absent" if check.status == "absent" else "broken"
    findings = (Finding(check.id, check.cause, check.reason),)
    fields = {"run": ran(gpu_tests_run=0), **fields}
    return healthy(verdict=verdict, checks=(*others, check), findings=findings, **fields)


def rows(report):
    return {row.label: row.text for row in summarize(report).rows}


def test_the_fixed_rows():
    failures = [ordinary(f"test_{n}") for n in range(5)] + [MEASURED] * 2
    report = healthy(
        *failures,
        checks=(H100S, *HEALTHY[1:], TORCH),
        run=ran(gpu_tests_run=17, unmarked_gpu_tests_run=15),
        self_skipped=own_skips(12),
    )
    assert rows(report) == {
        "Machine": "works (torch 2.14.1, 2 x H100)",
        "GPU tests": "17 ran, 15 of them unmarked; 12 skipped themselves",
        "Failures": "7: 5 code, 2 machine (measured)",
    }


@pytest.mark.parametrize(
    ("report", "state"),
    [
        (Report("ok"), "not checked"),
        (healthy(checks=(H100S, TORCH)), "the driver works (2 x H100)"),
        (healthy(checks=(H100S, HEALTHY[1], NO_CUPY)), "works (2 x H100)"),
        (at_fault(NO_CUPY, H100S, HEALTHY[1]), "works (2 x H100); absent: cupy-install"),
        (healthy(checks=(CheckResult("torch", "inconclusive"),)), "inconclusive: torch"),
        (driverless(run=UNMET), "no GPU (no NVIDIA driver)"),
        (driverless(findings=(), gated=()), "no check passed"),
        (
            driverless(checks=TWO_HOSTS, findings=on("b", driverless().findings)),
            "works (torch); absent: driver on b",
        ),
        (broken(), "broken (cudnn-install)"),
        (
            broken(findings=(replace(CUDNN_FINDING, blame="resources"),)),
            "busy or full (cudnn-install)",
        ),
    ],
)
def test_the_machine_row_claims_only_what_was_measured(report, state):
    assert rows(report)["Machine"] == state


def test_tests_that_nobody_counted_are_not_said_not_to_have_run():
    report = Report("ok", failures=(GUESSED,), run=ran(gpu_tests_run=0))
    assert list(rows(report).values()) == ["not checked", "not counted", "1: 1 likely machine"]


@pytest.mark.parametrize(
    ("report", "line"),
    [
        (driverless(), "No GPU (no NVIDIA driver): 50 GPU tests skipped."),
        (
            driverless(ordinary()),
            "No GPU (no NVIDIA driver): 50 GPU tests skipped. 1 failure with no known GPU cause.",
        ),
        (driverless(gated=()), "No GPU (no NVIDIA driver): no GPU test ran."),
        (
            driverless(gated=(), self_skipped=own_skips(30)),
            "No GPU (no NVIDIA driver): 30 GPU tests skipped themselves.",
        ),
        (
            driverless(self_skipped=own_skips(1)),
            "No GPU (no NVIDIA driver): 50 GPU tests skipped; 1 skipped itself.",
        ),
        (
            at_fault(CheckResult("driver", "absent", "X='' hides every GPU", "no-device")),
            "No GPU (X='' hides every GPU): no GPU test ran.",
        ),
        (
            driverless(*[MEASURED] * 14, GUESSED, gated=()),
            "No GPU here: 15 tests failed for want of a driver.",
        ),
        (
            driverless(HANDLED, gated=()),
            "No GPU here: 1 test failed without a driver, and may also have a bug.",
        ),
        (
            driverless(MEASURED, HANDLED, ordinary()),
            "No GPU here: 1 test failed for want of a driver. 1 more failed without one, and may "
            "also have a bug. 1 more failed with no known GPU cause. 50 GPU tests skipped.",
        ),
    ],
)
def test_a_machine_with_no_gpu_gets_one_line(report, line):
    summary = summarize(report)
    assert (summary.headline, summary.is_normal) == (line, True)


@pytest.mark.parametrize(
    "report",
    [
        driverless(run=UNMET),
        driverless(run=Run("interrupted")),
        driverless(run=ran()),
        driverless(out_of_memory()),
        driverless(checks=TWO_HOSTS),
    ],
)
def test_one_line_never_hides_anything_else(report):
    assert not summarize(report).is_normal


@pytest.mark.parametrize(
    ("tone", "report"),
    [
        ("good", healthy()),
        ("warn", healthy(run=ran(gpu_tests_run=0))),
        ("warn", healthy(run=ran(exit_code=3))),
        ("plain", Report("ok", run=Run())),
        ("warn", healthy(gated=(Gated("t", "skip", "poisoned-context"),))),
        ("warn", healthy(fallbacks=(Fallback("CUDA init"),))),
        ("warn", driverless()),
        ("bad", driverless(ordinary())),
        ("bad", healthy(ordinary())),
        ("bad", healthy(run=UNMET)),
        ("bad", broken()),
    ],
)
def test_tone(tone, report):
    assert summarize(report).tone == tone


@pytest.mark.parametrize(
    ("run", "said"),
    [
        (Run(exit_code=5), "pytest exited with 5."),
        (Run("running", running="a.py::test"), "The process died in a.py::test."),
        (Run("conftest-error", 4), "A conftest failed to import."),
        (Run("interrupted", 2), "The run was interrupted."),
    ],
)
def test_an_unusual_ending_follows_the_rows(run, said):
    assert [row.text for row in summarize(healthy(run=run)).rows[3:]] == [said]


@pytest.mark.parametrize(
    ("report", "reason", "cause"),
    [
        (at_fault(BAD_DRIVER), "needs CUDA", "unknown-error"),
        (at_fault(BAD_TORCH, *HEALTHY[:2]), "needs CUDA", "library-not-found"),
        (at_fault(BAD_TORCH, *HEALTHY[:2], run=ran()), "needs 2 GPUs", None),
        (at_fault(NO_CUPY, *HEALTHY[:2]), "needs 2 GPUs", None),
        (at_fault(NO_CUPY, *HEALTHY), "needs CuPy", "not-installed"),
        (broken(), "needs 2 GPUs", None),
        (broken(), "needs cuDNN", "cudnn-version-mismatch"),
        (healthy(run=ran(gpu_tests_run=0)), "needs CUDA", None),
    ],
)
def test_a_suites_own_skips_go_under_a_fault_that_explains_them(report, reason, cause):
    summary = summarize(replace(report, self_skipped=own_skips(30, reason)))
    assert summary.rows[1].text.endswith("; 30 skipped themselves")
    blamed = [group.cause for group in summary.groups if "30 skipped themselves" in group.counts]
    assert blamed == ([cause] if cause else [])


def test_failures_are_counted_as_pytest_counts_them():
    report = healthy(*[out_of_memory(subtest=True)] * 3, out_of_memory(when="teardown"))
    summary = summarize(report)
    assert [group.counts for group in summary.groups] == ["3 failed, 1 error"]
    assert summary.rows[2].text == "4: 4 resources (measured)"
    assert summary.rows[2].details == ("pytest may also count 1 test whose subtests failed",)


def test_a_later_phase_with_another_cause_is_not_hidden():
    first = out_of_memory()
    report = healthy(first, Failure(first.nodeid, "teardown"), UNCLEAR)
    assert rows(report)["Failures"] == "3: 1 resources (measured), 1 code, 1 unclear"


def test_a_symptom_goes_under_the_fault_that_was_measured():
    symptom = replace(MEASURED, cause="cuda-unavailable", observed=BAD_DRIVER.reason)
    (group,) = summarize(at_fault(BAD_DRIVER, failures=(symptom,))).groups
    assert (group.cause, group.counts) == ("unknown-error", "1 failed")


def test_one_cause_can_have_several_owners():
    failures = out_of_memory("a"), out_of_memory("b"), out_of_memory(blame="code", measured=False)
    (group,) = summarize(healthy(*failures)).groups
    assert group.blame == "2 resources, 1 likely code"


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
    assert summary.rows[0].text == "broken (cudnn-install on b)"
