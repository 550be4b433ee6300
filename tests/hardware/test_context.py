"""A context that is poisoned, capturing or inherited through a fork."""

import pytest

CULPRIT = "test_suite.py::test_culprit"


def poisoning(victims, sync=True):
    return f"""
        def test_before():
            card.work()

        def test_culprit():
            card.poison(sync={sync})

        @pytest.mark.parametrize("n", range({victims}))
        def test_after(n):
            card.work()
    """


@pytest.mark.parametrize(
    ("mode", "outcomes"),
    [
        ("skip", {"passed": 1, "failed": 1, "skipped": 2}),
        ("stop", {"passed": 1, "failed": 1}),
        ("continue", {"passed": 1, "failed": 3}),
        ("restart", {"passed": 3, "failed": 1}),
    ],
)
def test_each_mode(project, mode, outcomes):
    run = project.pytest(poisoning(2), f"--gpu-on-poison={mode}")
    assert run.exit_code != 0
    assert run.outcomes == outcomes
    failures = run.failures
    assert failures.pop("test_culprit")["cause"] == "device-side-assert"
    assert [victim["after"] for victim in failures.values()] == [CULPRIT] * (outcomes["failed"] - 1)


def test_a_culprit_that_passed_fails(project):
    run = project.pytest(poisoning(2, sync=False))
    assert (run.exit_code, run.outcomes) == (1, {"passed": 1, "failed": 1, "skipped": 2})
    assert run.failures["test_culprit"]["cause"] == "device-side-assert"


def card_only(*schedulers):
    mark = pytest.mark.card_only("each process imports torch, so one variant is enough for CI")
    return [pytest.param(scheduler, marks=mark) for scheduler in schedulers]


@pytest.mark.parametrize(
    "scheduler", ["load", *card_only(None, "loadfile", "loadscope", "worksteal")]
)
def test_restart_saves_200_tests(project, scheduler):
    if scheduler:
        pytest.importorskip("xdist")
    workers = ["-n2", f"--dist={scheduler}"] if scheduler else []
    run = project.pytest(poisoning(200), "--gpu-on-poison=restart", *workers)
    assert (run.exit_code, run.outcomes) == (1, {"passed": 201, "failed": 1})
    assert list(run.failures) == ["test_culprit"]


def test_an_open_capture_is_left_undisturbed(project):
    suite = """
        @pytest.fixture(scope="module")
        def end_capture():
            return card.begin_capture()

        def test_during(end_capture):
            pass

        def test_end(end_capture):
            end_capture()
    """
    run = project.pytest(suite)
    assert (run.exit_code, run.outcomes) == (0, {"passed": 2})


def test_work_that_waits_for_a_teardown_does_not_hang_the_watch(project):
    suite = """
        @pytest.fixture
        def blocked():
            card.work()
            release = card.block_stream()
            yield
            assert release()

        def test_blocked(blocked):
            pass
    """
    run = project.pytest(suite)
    assert (run.exit_code, run.outcomes) == (0, {"passed": 1})


def test_a_kernel_that_traps_in_another_thread_is_noticed(project):
    suite = """
        import threading

        def test_culprit():
            thread = threading.Thread(target=card.poison, args=[False])
            thread.start()
            thread.join()
    """
    assert project.pytest(suite).failures["test_culprit"]["cause"] == "device-side-assert"


def test_use_after_fork_names_what_initialised_cuda(project):
    suite = """
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        def test_initialises():
            card.work()

        def test_forks():
            with ProcessPoolExecutor(1, get_context("fork")) as pool:
                pool.submit(card.work).result()
    """
    run = project.pytest(suite)
    assert run.outcomes == {"passed": 1, "failed": 1}
    assert run.failures["test_forks"]["cause"] == "init-after-fork"
    assert "test_initialises" in run.output.partition("gpuenv: init-after-fork")[2]


def test_a_conftest_that_initialises_cuda_does_not_fail_the_checks(project):
    (project.folder / "conftest.py").write_text("import card\ncard.work()\n")
    run = project.pytest("def test_work(): card.work()", "--gpu-no-cache")
    assert (run.outcomes, run.report["verdict"]) == ({"passed": 1}, "ok")
