import re
from urllib.parse import unquote

import pytest

from pytest_gpuenv.model import Fallback, Run
from pytest_gpuenv.output.github import annotations
from pytest_gpuenv.text import printable
from tests.output.reports import (
    HOSTILE,
    NO_DRIVER,
    driverless,
    filled_with,
    healthy,
    ordinary,
    own_skips,
    typical,
)


def parsed(report):
    commands = [
        re.fullmatch(r"::(error|warning|notice) title=([^:,]*)::(.+)", command)
        for command in annotations(report)
    ]
    return [tuple(map(unquote, command.groups())) for command in commands]


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (healthy(ordinary()), []),
        (driverless(), [("notice", "no-driver (50 skipped)")]),
        (
            typical(),
            [
                ("error", "device-side-assert (15 failed)"),
                ("error", "out-of-memory (3 failed)"),
                ("warning", "cudnn-version-mismatch (212 xfailed)"),
            ],
        ),
        (
            driverless(gated=(), run=Run(unmet=(f"torch: {NO_DRIVER}", "cudnn: x [no-driver]"))),
            [("error", "no-driver")],
        ),
        (healthy(run=Run(unmet=("devices=2", "memory=16GiB"))), [("error", "requirement-unmet")]),
        (
            driverless(gated=(), self_skipped=own_skips(30)),
            [("notice", "no-driver (30 skipped themselves)")],
        ),
        (healthy(run=Run("running")), [("error", "the run died")]),
        (healthy(fallbacks=(Fallback("x"),)), [("warning", "work may have gone to the CPU")]),
    ],
)
def test_one_annotation_for_each_cause(report, expected):
    found = [(level, title.removeprefix("gpuenv: ")) for level, title, _ in parsed(report)]
    assert found == expected


def test_the_message_says_what_was_measured_and_what_to_do():
    ((_, _, message),) = parsed(driverless())
    assert message.splitlines()[:3] == [
        NO_DRIVER,
        "Try: Run on a machine with an NVIDIA GPU.",
        "For example: test_a.py::test[0]",
    ]


def test_too_few_tests_come_with_their_reason():
    run = Run(unmet=("Too few GPU tests: 0 ran, 1 required.",), shortfall=("8 were skipped",))
    ((level, _, message),) = parsed(healthy(run=run))
    assert (level, message.splitlines()) == ("error", [*run.unmet, *run.shortfall])


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_hostile_text_arrives_as_text(text):
    report = filled_with(text)
    assert all(command.isprintable() and "##[" not in command for command in annotations(report))
    (message,) = (message for _, title, message in parsed(report) if "matched" in title)
    assert message.splitlines()[0] == printable(text)
