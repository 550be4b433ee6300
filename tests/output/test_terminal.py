from dataclasses import replace

import pytest

from pytest_gpuenv.model import CheckResult, Failure, Fallback, Fix, Leak, Report
from pytest_gpuenv.output.terminal import check_report, check_table, closing_summary
from tests.output.reports import (
    CUDNN_FINDING,
    DRIVERLESS,
    HEALTHY,
    HOSTILE,
    broken,
    filled_with,
    healthy,
    on,
    ordinary,
    out_of_memory,
    poisoning,
    ran,
    typical,
)


def shown(render, report, width=80):
    return [line.text for line in render(report, width)]


def test_table():
    lines = check_table(broken(), 80)
    assert [line.text for line in lines] == [
        "driver         passed     0.2s  driver 580.65, for CUDA up to 13.0",
        "device         passed     0.4s  GPU 0 ran a kernel",
        "torch          passed   cached  torch 2.14.1 agrees with the CPU",
        "cudnn-install  failed     2.8s  torch 2.14.1 needs cuDNN >= 9.24, but LD_PRELOAD",
        "                                loads 9.12.0 from /opt/old/libcudnn.so.9",
        "                                [cudnn-version-mismatch]",
        "cudnn          blocked          by cudnn-install",
    ]
    assert [line.tone for line in lines] == ["good"] * 3 + ["bad"] * 3 + ["plain"]


def test_identical_hosts_and_workers_are_folded():
    slower = tuple(replace(check, seconds=9) for check in HEALTHY)
    assert shown(check_table, healthy(checks=HEALTHY + slower)) == shown(check_table, healthy())
    checks = on("a", HEALTHY) + on("b", DRIVERLESS) + on("c", slower)
    lines = shown(check_table, healthy(checks=checks))
    assert [line for line in lines if line.startswith("On ")] == ["On b:", "On a and c:"]


def test_closing_summary():
    assert shown(closing_summary, broken()) == [
        "Fix the machine. Broken: cudnn-install. 40 GPU tests ran; 212 xfailed.",
        "[cudnn-version-mismatch] 212 xfailed; blame: machine",
        "  Why:   torch 2.14.1 needs cuDNN >= 9.24, but LD_PRELOAD loads 9.12.0 from",
        "         /opt/old/libcudnn.so.9",
        "  Try:   Stop preloading the old cuDNN. (verified: the check then passed)",
        "           unset LD_PRELOAD",
        "  More:  gpuenv show cudnn-version-mismatch",
    ]


def test_a_run_that_had_nothing_to_do_with_a_gpu_gets_no_summary():
    assert closing_summary(Report("ok", failures=(ordinary(),), run=ran()), 80) == []


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"leaks": (Leak("t", 2**21, "cupy"),)}, "Leak: 2 MiB (cupy) left by t"),
        ({"fallbacks": (Fallback("no CUDA", "no-driver"),) * 2}, "On CPU: no CUDA [no-driver]"),
        ({"notices": ("a pattern was cut off",)}, "Note: a pattern was cut off"),
        ({"run": ran(unmet=("devices=2: 1 is visible",))}, "Unmet: devices=2: 1 is visible"),
        ({"run": ran(restarts=2)}, "Note: 2 restarts in a fresh process"),
        ({"run": ran(ending="died", running="t")}, "The process died in t."),
    ],
)
def test_other_news_is_shown_once_even_without_checks(fields, expected):
    assert "\n".join(shown(closing_summary, Report("ok", **fields))).count(expected) == 1


def test_ten_thousand_failures_of_three_causes_fill_one_screen():
    wordy = {"message": "CUDA error: a long story. " * 30, "fix": "Do this and that. " * 7}
    failures = [out_of_memory(f"a{n}", **wordy) for n in range(3000)]
    failures += [out_of_memory(f"b{n}", cause="cufft-error", **wordy) for n in range(3000)]
    failures += [replace(failure, **wordy) for failure in poisoning(3999)]
    lines = shown(closing_summary, healthy(*failures))
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert "10,000 failures" in lines[0]
    assert sum("gpuenv show" in line for line in lines) == 3


def test_the_summary_is_bounded_for_any_input():
    texts = [f"{n} " + "word " * 2000 for n in range(200)]
    report = healthy(
        *(Failure(t, "call", f"c{n}", after=t, message=t, fix=t) for n, t in enumerate(texts)),
        leaks=tuple(Leak(text, 1, "torch") for text in texts),
        fallbacks=tuple(map(Fallback, texts)),
        notices=("x" * 10**6, *texts),
        run=ran(unmet=tuple(texts)),
    )
    lines = shown(closing_summary, report)
    assert len(lines) < 100
    assert sum(map(len, lines)) < 8000
    assert any("And 190 more causes" in line for line in lines)


@pytest.mark.parametrize("render", [closing_summary, check_report])
@pytest.mark.parametrize("width", [0, 40, 80])
def test_paths_and_commands_are_never_broken(render, width):
    path = r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v13.0\bin\cudnn64_9.dll"
    command = "python -m pip install --force-reinstall  " + "some-long-package " * 6 + "last"
    fix = Fix("First of all, and before anything else, run `nvidia-smi -q -d ECC`.", command)
    finding = replace(CUDNN_FINDING, reason=f"the library comes from {path} here", fixes=(fix,))
    lines = shown(render, broken(findings=(finding,)), width)
    for whole in (path, command, "`nvidia-smi -q -d ECC`"):
        assert any(whole in line for line in lines)


def test_the_check_report_has_all_that_a_bug_report_needs():
    remark = CheckResult(
        "nvml", "passed", facts={"remarks": ["GPU 0 is in exclusive mode", "  pid 7"]}
    )
    report = broken(run=None, gated=(), environment=typical().environment)
    lines = shown(check_report, replace(report, checks=(*report.checks, remark)))
    for expected in (
        "nvml:",
        "  - GPU 0 is in exclusive mode",
        "      pid 7",
        "  Seen:  LD_PRELOAD=/opt/old/libcudnn.so.9",
        "  Try:   1. Stop preloading the old cuDNN. (verified: the check then passed)",
        "         2. Replace the preloaded cuDNN with 9.24 or later.",
        "  CUDA_VISIBLE_DEVICES=0",
    ):
        assert expected in lines
    assert lines[-1] == "Fix the machine. Broken: cudnn-install."


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_no_line_is_a_command(text):
    for render in (check_table, closing_summary, check_report):
        for width in (20, 80):
            lines = shown(render, filled_with(text), width)
            assert lines
            for line in lines:
                assert line.isprintable()
                assert not line.lstrip().startswith("::")
                assert "##[" not in line
