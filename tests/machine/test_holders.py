"""Who is said to hold the memory, for each thing that NVML may list."""

import pytest

from pytest_gpuenv.triage.memory import Baseline, Owners, releasable, usages

GIB = 1 << 30
PYTEST, CHILD, UNKNOWN, NAMED = 10, 11, 9000, 20
TORCHS = "CUDA out of memory. Tried to allocate 2.00 GiB"


def holder(processes, users, error="out of memory", cached=0):
    listed = [
        {"pid": pid, "bytes": gib and gib * GIB, **({} if pid == UNKNOWN else {"name": "python"})}
        for pid, gib in processes.items()
    ]
    gpu = {"uuid": "GPU-a", "total": 16 * GIB, "free": 0, "processes": listed}
    caches = releasable({"torch": {0: cached * GIB, 1: 16 * GIB}}, error)
    owners = Owners(PYTEST, {PYTEST, CHILD}, set(), users, Baseline(), caches)
    [usage] = usages([{"index": 0, "uuid": "GPU-a"}], [gpu], owners)
    return usage.holder(None)


@pytest.mark.parametrize(
    ("processes", "users", "expected"),
    [
        ({PYTEST: 16}, {PYTEST}, "this-test"),
        ({CHILD: 16}, {CHILD}, "this-test"),
        ({}, set(), "stranger"),
        ({}, {PYTEST}, None),
        ({}, {CHILD}, None),
        ({UNKNOWN: 16}, set(), "stranger"),
        ({UNKNOWN: 16}, {CHILD}, None),
        ({PYTEST: 1, UNKNOWN: 15}, {PYTEST}, "stranger"),
        ({PYTEST: 1, UNKNOWN: 15}, {PYTEST, CHILD}, None),
        ({CHILD: 1, UNKNOWN: 15}, {PYTEST, CHILD}, None),
        ({NAMED: 16}, {CHILD}, "stranger"),
        ({PYTEST: 1}, {PYTEST, CHILD}, "stranger"),
        ({PYTEST: None}, {PYTEST}, None),
        ({PYTEST: 1, CHILD: None}, {PYTEST, CHILD}, None),
        ({PYTEST: 1, UNKNOWN: None}, {PYTEST, CHILD}, None),
        ({NAMED: None}, set(), "stranger"),
    ],
)
def test_a_stranger_is_named_only_when_this_run_is_accounted_for(processes, users, expected):
    assert holder(processes, users) == expected


@pytest.mark.parametrize(
    ("error", "cached", "expected"),
    [("out of memory", 15, "cache"), ("out of memory", 1, "this-test"), (TORCHS, 15, "this-test")],
)
def test_a_cache_is_in_the_way_only_of_other_allocators(error, cached, expected):
    assert holder({PYTEST: 16}, {PYTEST}, error, cached) == expected
