"""The blame and the note, for real exceptions. tests/plugin has the wiring."""

import unittest
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_gpuenv.machine import Build, Machine
from pytest_gpuenv.model import CheckResult, Failure, Finding, Fix
from pytest_gpuenv.preflight.facts import facts_of
from pytest_gpuenv.triage.blame import conclude
from pytest_gpuenv.triage.description import describe_failure
from pytest_gpuenv.triage.measurements import Observation, Poisoning
from pytest_gpuenv.triage.notes import RepeatedNotes
from tests.triage import shapes
from tests.triage.machines import (
    BROKEN_TORCH,
    HEALTHY,
    MISSING,
    NO_DRIVER,
    RECORDS,
    UNCHECKED,
    marked,
)
from tests.triage.shapes import bug, caught, gpu

ExceptionGroup = type(caught(shapes.excused_group))
OUT_OF_MEMORY = "CUDA error: out of memory"
ILLEGAL = "CUDA error: an illegal memory access was encountered"
cuda = SimpleNamespace(is_available=lambda: False)

POISONED = replace(HEALTHY, poisoner="test_culprit")
CULPRIT = replace(POISONED, poisoning=Poisoning("call", "illegal-memory-access", "it returns 700"))
HIDDEN = replace(HEALTHY, harmful_changes=["Importing test_a.py hid the GPU."])
GONE = replace(HEALTHY, results={"device": CheckResult("device", "timeout", "hung", "gpu-hang")})


def held_by(holder):
    facts = {"memory_low": True, "memory_holder": holder}
    return replace(HEALTHY, observed=Observation([f"{holder} holds it."], facts))


def raising(*errors):
    def act():
        raise errors[0] if len(errors) == 1 else ExceptionGroup("several", errors)

    return act


def says(text):
    return raising(RuntimeError(text))


def fall_back_with_a_bug():
    try:
        gpu()
    except RuntimeError:
        bug()


def bug_then_clean_up():
    try:
        bug()
    finally:
        gpu()


def wrapped():
    raise OSError("cannot start") from caught(gpu)


def reported():
    pytest.fail(str(caught(gpu)))


def asserts_cuda():
    assert cuda.is_available()


def chooses_by_cuda():
    assert ("cuda" if cuda.is_available() else "cpu") == "tpu"


def times_out():
    pytest.fail("Timeout (>1.0s)")


def judged(act, machine, stderr=""):
    error = describe_failure(caught(act), Path(__file__), stderr)
    failure, note = conclude(Failure("test_it", "call"), error, machine, RECORDS)
    return failure, " ".join(note.split())


# What happened, on which machine; the cause, the blame, and a part of the note. A "!" marks a
# failure that a measurement puts on the machine. An empty part means that there is no note.
CASES = {
    "bug": (bug, HEALTHY, None, "code", ""),
    "bug-without-a-gpu": (bug, NO_DRIVER, None, "code", ""),
    "bug-that-lacked-its-gpu": (bug, marked(NO_DRIVER), None, "unknown", ""),
    "text-alone": (gpu, UNCHECKED, "no-driver", "environment", "Try:"),
    "measured": (gpu, NO_DRIVER, "no-driver", "environment!", "no NVIDIA driver [no-driver]"),
    "wrapped": (wrapped, NO_DRIVER, "no-driver", "environment!", "Here:"),
    "reported": (reported, NO_DRIVER, "no-driver", "environment", "Try:"),
    "fall-back": (fall_back_with_a_bug, NO_DRIVER, "no-driver", "unknown", "fall-back may have"),
    "fall-back-unchecked": (fall_back_with_a_bug, UNCHECKED, "no-driver", "unknown", "fall-back"),
    "clean-up": (bug_then_clean_up, NO_DRIVER, "no-driver", "unknown", "another error"),
    "group": (raising(caught(bug), caught(gpu)), UNCHECKED, "no-driver", "unknown", "another"),
    "twice": (raising(caught(gpu), caught(gpu)), NO_DRIVER, "no-driver", "environment!", "Here:"),
    "quoted": (raising(TypeError(shapes.NO_DRIVER)), NO_DRIVER, "no-driver", "unknown", "quotes"),
    "own-fix": (says(MISSING), BROKEN_TORCH, "library-not-found", "environment!", "Mend it. mend"),
    "asserts-cuda": (asserts_cuda, NO_DRIVER, None, "unknown", "A `cuda` mark would"),
    "asserts-cuda-that-works": (asserts_cuda, HEALTHY, None, "code", ""),
    "asserts-cuda-unchecked": (asserts_cuda, UNCHECKED, None, "code", ""),
    "chooses-by-cuda": (chooses_by_cuda, NO_DRIVER, None, "code", ""),
    "stranger": (says(OUT_OF_MEMORY), held_by("stranger"), "out-of-memory", "resources!", "holds"),
    "stranger-and-bug": (
        raising(RuntimeError(OUT_OF_MEMORY), IndexError()),
        held_by("stranger"),
        "out-of-memory",
        "unknown",
        "another error",
    ),
    "own-memory": (
        says(OUT_OF_MEMORY),
        held_by("this-test"),
        "out-of-memory",
        "resources",
        "holds",
    ),
    "culprit": (bug, CULPRIT, "illegal-memory-access", "code", "poisoned the CUDA context: it"),
    "victim": (says(ILLEGAL), POISONED, "poisoned-context", "code", "test_culprit had already"),
    "victim-with-a-bug": (bug, marked(POISONED), None, "code", "ran with no working GPU"),
    "bystander": (bug, POISONED, None, "code", ""),
    "no-victim": (says(MISSING), POISONED, "library-not-found", "environment", "Try:"),
    "hidden": (gpu, HIDDEN, "no-driver", "code", "Importing test_a.py hid the GPU."),
    "hidden-from-a-gpu-test": (bug, marked(HIDDEN), None, "code", "The suite changed"),
    "hidden-from-a-cpu-test": (bug, HIDDEN, None, "code", ""),
    "slow-cpu-test": (times_out, HEALTHY, None, "code", ""),
    "slow-gpu-test": (times_out, marked(HEALTHY), None, "code", "A GPU test ran out of time."),
    "hung": (times_out, replace(GONE, cuda_has_started=True), "gpu-hang", "unknown!", "Try:"),
}


@pytest.mark.parametrize(("act", "machine", "cause", "blame", "said"), CASES.values(), ids=CASES)
def test_each_failure(act, machine, cause, blame, said):
    failure, note = judged(act, machine)
    assert (failure.cause, failure.blame + "!" * failure.measured) == (cause, blame)
    assert said in note if said else note == ""


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_only_what_would_be_excused_counts_as_measured(shape):
    failure, _ = judged(getattr(shapes, shape), NO_DRIVER)
    assert failure.measured == shape.startswith("excused_")


@pytest.mark.parametrize(
    ("act", "stderr", "cause", "blame"),
    [
        (bug, "CUDNN_STATUS_NOT_INITIALIZED", "cudnn-not-initialized", "unknown"),
        (bug, "a.py:1: UserWarning: CUDNN_STATUS_NOT_INITIALIZED", None, "code"),
        (gpu, OUT_OF_MEMORY, "no-driver", "environment"),
        (
            says("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"),
            "Indexing.cu:1308: indexSelectLargeIndex: block: [1,0,0], thread: [2,0,0] "
            "Assertion `srcIndex < srcSelectDimSize` failed.",
            "device-side-assert",
            "code",
        ),
    ],
)
def test_what_stderr_adds(act, stderr, cause, blame):
    failure, _ = judged(act, UNCHECKED, stderr)
    assert (failure.cause, failure.blame) == (cause, blame)


class Unprintable(Exception):
    def __str__(self):
        raise SystemError


def operand():
    assert OUT_OF_MEMORY == "fine"


def expected():
    with pytest.raises(ValueError, match=OUT_OF_MEMORY):
        raise ValueError("other")


@pytest.mark.parametrize(
    "act",
    [
        operand,
        expected,
        lambda: {}[OUT_OF_MEMORY],
        lambda: unittest.TestCase().assertEqual(OUT_OF_MEMORY, "fine"),  # noqa: PT009
        lambda: shapes.child(f"1 / 0  # {OUT_OF_MEMORY}"),
        raising(Unprintable()),
    ],
)
def test_what_a_test_only_read_or_compared_is_never_matched(act):
    assert judged(act, HEALTHY) == (Failure("test_it", "call"), "")


def test_a_victim_names_its_culprit_and_a_culprit_does_not():
    assert judged(says(ILLEGAL), POISONED)[0].after == "test_culprit"
    assert judged(says(ILLEGAL), replace(POISONED, poisoner="test_it"))[0].after is None
    assert judged(says(ILLEGAL), CULPRIT)[0].poisoned


def test_a_note_stops_at_an_exact_fix():
    _, note = judged(says(MISSING), BROKEN_TORCH)
    assert note.endswith("Fix: Mend it. mend More: gpuenv show library-not-found")


def test_a_misleading_error_gets_the_measured_causes_fix_and_no_advice_to_measure():
    driver = CheckResult("driver", "failed", "cuInit gives 999", "unknown-error")
    step = RECORDS.advise("unknown-error", {"os": "linux"}, "").steps_to_try[0].action
    machine = replace(
        NO_DRIVER,
        results={"driver": driver},
        findings=[Finding("driver", "unknown-error", driver.reason, fixes=(Fix(step),))],
        facts={"checked": True, "driver_ok": False},
    )
    failure, note = judged(says("CUDA is not available"), machine)
    assert (failure.cause, failure.fix, failure.observed) == (
        "cuda-unavailable",
        step,
        driver.reason,
    )
    assert note.endswith(f"[unknown-error] Fix: {step} More: gpuenv show unknown-error")
    assert "Measure the real cause" in judged(says("CUDA is not available"), UNCHECKED)[1]


@pytest.mark.parametrize(
    ("error", "cause", "said"),
    [
        (
            FileNotFoundError(2, "No such file or directory", "nvidia-smi"),
            "no-nvidia-smi",
            "nvidia-smi is not on PATH. The driver works.",
        ),
        (
            OSError("NVML Shared Library Not Found"),
            "no-nvml",
            "The NVML library does not load. The driver works.",
        ),
    ],
)
def test_a_missing_tool_is_no_missing_driver(error, cause, said):
    machine = replace(HEALTHY, facts={**HEALTHY.facts, "checked": True})
    failure, note = judged(raising(error), machine)
    assert (failure.cause, failure.observed, note.startswith(said)) == (cause, said, True)
    assert judged(raising(error), UNCHECKED)[0].cause == "no-driver"


@pytest.mark.parametrize(
    ("build", "said"),
    [("13.0", "they match."), ("12.8", "that is enough."), ("13.2", ""), ("13", "")],
)
def test_a_driver_that_was_measured_to_be_new_enough_is_not_called_too_old(build, said):
    driver = CheckResult("driver", "passed", facts={"cuda": "13.0", "library": "libcuda.so.1"})
    facts = facts_of(Machine({"driver": driver}, {"torch": Build("", "2.14.1", "cuda", build)}))
    error = says("CUDA driver version is insufficient for CUDA runtime version")
    failure, note = judged(error, replace(HEALTHY, facts=facts))
    assert failure.observed.rpartition(": ")[2] == said
    assert ("update the host's NVIDIA driver" in note) == (not said)
    assert failure.blame == ("unknown" if said else "environment")


def test_the_memory_sample_stands_for_the_message_only_where_it_explains_it():
    assert judged(says(OUT_OF_MEMORY), held_by("stranger"))[0].observed == "stranger holds it."
    roomy = replace(HEALTHY, observed=Observation(["All is free."], {"memory_low": False}))
    assert judged(says(OUT_OF_MEMORY), roomy)[0].observed == ""


def test_a_note_is_repeated_only_where_the_blame_differs():
    first = Failure("tests/test_a.py::test_first", "call", "out-of-memory")
    failures = [first, first, replace(first, blame="resources"), replace(first, after="test_z")]
    notes = RepeatedNotes()
    assert [notes.shorten(failure, "whole") for failure in failures] == [
        "whole",
        "See the note of test_a.py::test_first.",
        "whole",
        "Failed because test_z had poisoned the CUDA context.",
    ]
