"""Memory that runs out, and memory that is left behind."""

import pytest

MIB = 2**20


def leaks(run):
    return {leak["nodeid"]: leak["bytes"] for leak in run.report["leaks"]}


def test_an_oversized_allocation_is_the_tests_own_failure(project):
    suite = """
        def test_a_pebibyte():
            card.alloc(2**30)

        def test_after():
            card.work()
    """
    run = project.pytest(suite, "--gpu-require=torch")
    assert (run.exit_code, run.outcomes) == (1, {"failed": 1, "passed": 1})
    assert run.failures["test_a_pebibyte"]["cause"] == "out-of-memory"


def test_a_neighbour_leaves_too_little_for_a_test(project, neighbour):
    neighbour(leave_mib=3072)
    suite = """
        def test_small():
            card.work()

        def test_large():
            card.alloc(4096)
    """
    run = project.pytest(suite)
    assert run.outcomes == {"passed": 1, "failed": 1}
    failure = run.failures["test_large"]
    assert (failure["cause"], failure["blame"]) == ("out-of-memory", "resources")
    assert "Here:" in run.output


def test_a_neighbour_leaves_too_little_for_a_context(project, neighbour):
    neighbour(leave_mib=0)
    run = project.pytest("def test_work(): card.work()")
    assert (run.exit_code, run.outcomes) == (0, {"xfailed": 1})
    assert run.report["gated"][0]["cause"] == "out-of-memory"


def test_leaks_are_named_and_caches_and_fixtures_are_not(project):
    suite = """
        kept = []

        @pytest.fixture(scope="module")
        def shared():
            return card.alloc(32)

        def test_cached():
            card.alloc(256)

        def test_shared(shared):
            pass

        def test_torch_leak():
            kept.append(card.alloc(64))
    """
    run = project.pytest(suite, "--gpu-leaks")
    assert run.outcomes == {"passed": 3}
    assert leaks(run) == {"test_suite.py::test_torch_leak": 64 * MIB}


@pytest.mark.needs_cupy
def test_a_cupy_leak_is_named_beside_torchs(project):
    suite = """
        import cupy
        kept = []

        def test_torch_leak():
            kept.append(card.alloc(64))

        def test_cupy_leak():
            kept.append(cupy.empty(128 * 2**20, dtype="uint8"))
    """
    run = project.pytest(suite, "--gpu-leaks")
    assert run.outcomes == {"passed": 2}
    assert leaks(run) == {
        "test_suite.py::test_torch_leak": 64 * MIB,
        "test_suite.py::test_cupy_leak": 128 * MIB,
    }
