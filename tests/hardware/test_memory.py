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


def test_looking_for_leaks_frees_nothing_under_a_live_graph(project):
    suite = """
        kept = []

        @pytest.fixture(scope="module")
        def replay():
            square, graph = torch.ones(64, 64, device="cuda"), torch.cuda.CUDAGraph()
            square @ square
            with torch.cuda.graph(graph):
                product = square @ square
            yield lambda: graph.replay() or product.sum().item()

        def test_leak(replay):
            kept.append(card.alloc(32))  # The size of a workspace on Hopper.
            kept.append(torch.cuda.memory_allocated())

        def test_workspace_on_another_stream(replay):
            assert torch.cuda.memory_allocated() == kept[1]
            with torch.cuda.stream(torch.cuda.Stream()):
                square = torch.ones(64, 64, device="cuda")
                square @ square
            torch.cuda.synchronize()

        def test_replay(replay):
            assert torch.cuda.memory_allocated() > kept[1]
            torch.cuda.empty_cache()
            assert replay() == 64**3
    """
    run = project.pytest(suite, "--gpu-leaks")
    assert run.outcomes == {"passed": 3}
    leaks = {leak["nodeid"]: leak["bytes"] for leak in run.report["leaks"]}
    assert leaks == {"test_suite.py::test_leak": 32 * MIB}


def test_torchs_cache_is_not_charged_to_the_test_that_fails(project):
    suite = """
        def test_fills_the_cache():
            card.work()
            card.alloc(card.free_mib() - 256)

        def test_fails():
            card.alloc_outside_torch(1024)

        def test_after_emptying_it():
            torch.cuda.empty_cache()
            card.alloc_outside_torch(1024)
    """
    run = project.pytest(suite, "--gpu-require=torch")
    assert (run.exit_code, run.outcomes) == (1, {"passed": 2, "failed": 1})
    note = " ".join(run.output.partition("gpuenv: out-of-memory")[2].split())
    assert "free; torch's cache of freed memory holds" in note
    assert ("Empty the cache" in note, "Avoid:" in note) == (True, False)


def test_memory_that_a_tests_child_holds_is_not_the_machines_fault(project):
    suite = """
        import subprocess, sys

        def test_client(request):
            command = [sys.executable, "-c", "import card; card.hold_all_but(2048)"]
            server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            request.addfinalizer(server.communicate)
            server.stdout.readline()
            card.alloc(4096)
    """
    run = project.pytest(suite, "--gpu-require=torch")
    assert (run.exit_code, run.failures["test_client"]["cause"]) == (1, "out-of-memory")


def test_only_the_tests_that_work_on_the_card_are_seen(project):
    suite = """
        def test_first(): card.alloc(1)
        def test_idle(): pass
        def test_from_the_cache(): card.alloc(1)
    """
    tests = project.pytest(suite).report["gpu_tests"]
    assert [test["use"] for test in tests] == ["seen", "not-seen", "seen"]
