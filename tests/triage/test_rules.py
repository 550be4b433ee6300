"""The lines of gpu_markers and gpu_parameters."""

import enum
import json

import pytest

from pytest_gpuenv.preflight.requirement import Requirement, RequirementError
from pytest_gpuenv.probe.registry import BUILT_IN
from pytest_gpuenv.recognition.rules import MarkRule, ParameterRule

Backend = enum.Enum("Backend", "json")


def rule(line):
    return MarkRule.read(*line.split(":"), BUILT_IN)


@pytest.mark.parametrize(
    ("line", "args", "kwargs", "needs"),
    [
        ("m: torch, devices={n}", (), {"n": 2}, "torch, devices=2"),
        ("m: torch, devices={0}", (4,), {}, "torch, devices=4"),
        ("m: torch, devices={n}", (), {}, "torch"),
        ("m: devices={n}", (), {"n": None}, "device"),
        ("m: torch, devices={n}", (), {"n": 0}, None),
        ("m: memory={gb}GiB, capability>={sm}", (), {"gb": 8}, "device, memory=8.0 GiB"),
        ("m: capability>={sm}", (), {"sm": (8, 0)}, "device, capability>=8.0"),
        ("m(n): torch, devices={n}", (), {"n": True}, "torch"),
        ("m(n): torch", (), {"n": False}, None),
        ("m(n): torch", (True,), {"reason": "slow"}, None),
    ],
)
def test_a_marks_arguments(line, args, kwargs, needs):
    requirement = rule(line).requirement(args, kwargs)
    assert (requirement and str(requirement)) == needs


@pytest.mark.parametrize(
    "needs",
    ["{name}", "devices={n", "devices={}", "gpus={n}", "torh, devices={n}", "memory={n}GB!"],
)
def test_a_wrong_line_is_found_before_any_test_is_read(needs):
    with pytest.raises(RequirementError):
        rule(f"m: {needs}")


@pytest.mark.parametrize(
    ("name", "value", "covers"),
    [
        ("xp", "json", True),
        ("xp_name", json, True),
        ("xp", Backend.json, True),
        ("xp", "json5", False),
        ("xp", ["json"], False),
        ("other", "json", False),
    ],
)
def test_a_parameters_value(name, value, covers):
    assert ParameterRule("xp*", "json", Requirement()).covers(name, value) == covers
