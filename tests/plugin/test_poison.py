import pytest

HEAD = "import os, simcuda\npytestmark = pytest.mark.gpu\n"
SUITE = f"""{HEAD}
def test_before(): simcuda.work()
def test_culprit(): simcuda.poison(sync=False)
def test_victim(): simcuda.work()
def test_bug(): assert 1 == 2
"""
CULPRIT = "test_it.py::test_culprit"
RESTART = "--gpu-on-poison=restart"


@pytest.fixture(autouse=True)
def healthy(suite):
    suite.machine()


def test_a_culprit_that_passed_fails_and_gpu_tests_after_it_skip(suite):
    suite.write(SUITE)
    suite.write("def test_cpu(): pass", "test_later.py")
    outcome = suite.preflight("--gpu-policy=try")
    assert list(outcome.tests.values()) == ["passed", "failed", "skipped", "skipped", "passed"]
    assert (outcome.code, outcome.failures["test_culprit"]["cause"]) == (1, "device-side-assert")
    assert "Failures: 1: 1 code" in outcome.text
    assert f"(710) after {CULPRIT}" in outcome.text
    assert "CUDA_ERROR_ASSERT (710)" in outcome.details("test_culprit")
    assert f"{CULPRIT} poisoned the CUDA context [poisoned-context]" in outcome.reason(
        "test_victim"
    )


def test_continue_labels_the_victims_and_needs_no_preflight(suite):
    suite.write(SUITE)
    failures = suite.run("--gpu-on-poison=continue").failures
    assert {name: (failure["cause"], failure["after"]) for name, failure in failures.items()} == {
        "test_culprit": ("device-side-assert", None),
        "test_victim": ("poisoned-context", CULPRIT),
        "test_bug": (None, None),
    }


@pytest.mark.parametrize("workers", [[], ["-n1"]], ids=["serial", "xdist"])
def test_stop(suite, workers):
    suite.write(SUITE)
    outcome = suite.preflight("--gpu-on-poison=stop", *workers, plugins=["xdist"])
    assert (outcome.code, outcome.tests) == (1, {"test_before": "passed", "test_culprit": "failed"})


@pytest.mark.parametrize(
    ("culprit", "result"),
    [
        ("def test_culprit(): simcuda.poison('illegal')", "failed"),
        ("def test_culprit():\n with pytest.raises(RuntimeError): simcuda.poison()", "failed"),
        ("def test_culprit(): simcuda.poison(sync=False); pytest.skip()", "failed"),
        ("@pytest.mark.xfail\ndef test_culprit(): simcuda.poison(sync=False)", "failed"),
        ("@pytest.mark.xfail\ndef test_culprit(): simcuda.poison()", "xfailed"),
        (
            "@pytest.fixture\ndef bad():\n yield\n simcuda.poison(sync=False)\n"
            "def test_culprit(bad): pass",
            "error",
        ),
        (
            "import threading\ndef test_culprit():\n"
            " thread = threading.Thread(target=simcuda.poison, args=('assert', False))\n"
            " thread.start(); thread.join()",
            "failed",
        ),
    ],
)
def test_a_run_that_lost_tests_never_exits_0_nor_blames_the_machine(suite, culprit, result):
    suite.write(f"{HEAD}{culprit}\ndef test_victim(): simcuda.work()")
    outcome = suite.run("--gpu-require=device")
    assert (outcome.code, outcome.tests) == (1, {"test_culprit": result, "test_victim": "skipped"})


def test_a_rerun_culprit_still_fails(suite):
    suite.write(SUITE)
    outcome = suite.preflight("--reruns=1", plugins=["reruns"])
    assert list(outcome.failures) == ["test_culprit"]


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 9 added subtests")
@pytest.mark.parametrize(("action", "victim"), [("skip", "skipped"), ("restart", "passed")])
@pytest.mark.parametrize(
    ("base", "fixture", "subtest"),
    [("", ", subtests", "subtests.test"), ("unittest.TestCase", "", "self.subTest")],
    ids=["fixture", "unittest"],
)
def test_only_the_subtest_that_poisons_fails(suite, action, victim, base, fixture, subtest):
    suite.write(f"""{HEAD}import unittest
class TestParts({base}):
    def test_culprit(self{fixture}):
        for part in range(3):
            with {subtest}(part=part):
                if part == 1: simcuda.poison(sync=False)
def test_victim(): simcuda.work()
""")
    outcome = suite.preflight(f"--gpu-on-poison={action}")
    assert (outcome.code, outcome.tests["test_victim"]) == (1, victim)
    assert "SUBFAILED(part=1)" in outcome.output
    assert "SUBFAILED(part=2)" not in outcome.output
    assert "Failures: 1: 1 code" in outcome.text


def test_the_watch_never_loads_the_driver_nor_makes_a_context(suite):
    suite.write(f"""{HEAD}
def test_untouched(): pass
def test_not_loaded(): assert "libcuda" not in open("/proc/self/maps").read()
def test_load(): simcuda.driver()
def test_initialise(): simcuda.init()
def test_last(): pass
""")
    assert suite.run("--gpu-on-poison=skip").code == 0
    functions = [function for _, function in suite.simulator.calls()]
    assert functions.count("cuInit") == 1
    assert not [name for name in functions if "Retain" in name or "Synchronize" in name]


@pytest.mark.parametrize("blocking", [False, True])
def test_the_watch_leaves_an_open_capture_alone(suite, blocking):
    suite.write(f"""{HEAD}
def test_begin(): simcuda.begin_capture(blocking={blocking}); simcuda.work()
def test_end(): simcuda.end_capture()
""")
    assert suite.preflight("--gpu-leaks").code == 0


@pytest.mark.parametrize(
    "scheduler", [None, "load", "loadfile", "loadscope", "loadgroup", "worksteal"]
)
def test_restart_costs_exactly_one_test(suite, scheduler):
    suite.write(f"""{HEAD}
def test_culprit(): simcuda.poison()
@pytest.mark.xdist_group("one")
@pytest.mark.parametrize("n", range(40))
def test_after(n): simcuda.work()
""")
    workers = ["-n2", f"--dist={scheduler}"] if scheduler else []
    if scheduler == "loadgroup":
        suite.write(
            "def pytest_itemcollected(item): item.add_marker(pytest.mark.xdist_group('one'))",
            "conftest.py",
        )
    outcome = suite.preflight(RESTART, *workers, plugins=["xdist"])
    assert "1 failed, 40 passed" in outcome.output
    assert (outcome.code, len(outcome.cases), outcome.report["run"]["restarts"]) == (1, 41, 1)
    assert outcome.report["run"]["gpu_tests_run"] == 41
    assert suite.processes() == []


def test_restart_under_the_each_scheduler_costs_one_test_for_each_worker(suite):
    suite.write(SUITE)
    outcome = suite.preflight(RESTART, "-k", "not bug", "-n2", "--dist=each", plugins=["xdist"])
    assert "2 failed, 4 passed" in outcome.output


def test_a_restart_keeps_fixtures_output_warnings_and_unstable_ids(suite):
    suite.write(f"""{HEAD}
import time, warnings
@pytest.fixture(scope="session", autouse=True)
def server():
    os.mkdir("only-one")
    yield
    os.rmdir("only-one")
def test_first(tmp_path): (tmp_path / "kept").touch()
def test_culprit(): simcuda.poison()
def test_warns(): warnings.warn("from the child", DeprecationWarning)
def test_prints(tmp_path): print("said in the child")
def test_skips(): pytest.skip("its own reason")
@pytest.mark.parametrize("moment", [time.time_ns()])
def test_unstable(moment): simcuda.work()
def test_notes(): raise RuntimeError("CUDNN_STATUS_BAD_PARAM")
""")
    outcome = suite.preflight(RESTART, "-s", "-rs", "--basetemp=base")
    assert "2 failed, 4 passed, 1 skipped, 1 warning" in outcome.output
    for said in ("DeprecationWarning: from the child", "said in the child", "its own reason"):
        assert said in outcome.output
    assert outcome.details("test_notes").count("gpuenv: cudnn-bad-param") == 1
    assert list(suite.folder.glob("base/*/kept"))
    assert not (suite.folder / "only-one").exists()


def test_a_restart_works_beside_reruns_timeouts_and_coverage(suite):
    suite.write("def late():\n    return 1\n", "product.py")
    suite.write(f"""{HEAD}
import product, time
tries = []
def test_culprit(): simcuda.poison()
@pytest.mark.flaky(reruns=1)
def test_flaky(): tries.append(product.late()); assert len(tries) == 2
@pytest.mark.timeout(1)
def test_slow(): time.sleep(300)
def test_last(): simcuda.work()
""")
    outcome = suite.preflight(RESTART, "--cov=product", plugins=["reruns", "timeout", "cov"])
    assert "2 failed, 2 passed, 1 rerun" in outcome.output
    assert "product.py 3 0 100%" in outcome.text


def test_restarts_are_bounded(suite):
    suite.write(f"{HEAD}@pytest.mark.parametrize('n', range(13))\ndef test_it(n): simcuda.poison()")
    outcome = suite.run(RESTART)
    assert list(outcome.tests.values()) == ["failed"] * 11 + ["skipped"] * 2
    assert "there have been 10 already" in outcome.text


def test_a_child_that_dies_costs_one_test(suite):
    suite.write(SUITE.replace("def test_victim", "def test_dies(): os.abort()\ndef test_victim"))
    outcome = suite.preflight(RESTART)
    assert outcome.failures["test_dies"]["cause"] == "process-died"
    assert outcome.tests["test_victim"] == "passed"


def test_cuda_that_a_hook_started_between_quick_tests_is_watched(suite):
    hook = "def pytest_runtest_logstart(nodeid):\n if 'culprit' in nodeid: simcuda.work()"
    suite.write(f"import simcuda\n{hook}", "conftest.py")
    suite.write("""
        import simcuda, time
        @pytest.mark.parametrize("number", range(50))
        def test_quick(number): pass
        def test_culprit(): simcuda.poison(sync=False)
        def test_innocent(): time.sleep(0.01)
    """)
    assert list(suite.run("--gpu-on-poison=skip").failures) == ["test_culprit"]


def test_a_mark_that_a_class_got_after_collection_spares_its_victims(suite):
    suite.write("""
        import simcuda
        @pytest.fixture(scope="class", autouse=True)
        def mark(request): request.node.add_marker(pytest.mark.gpu)
        class TestIt:
            def test_culprit(self): simcuda.poison(sync=False)
            def test_victim(self): simcuda.work()
    """)
    assert suite.preflight().tests == {"test_culprit": "failed", "test_victim": "skipped"}


@pytest.mark.parametrize("options", [[], ["--timeout=1"]], ids=["plain", "timeout"])
def test_work_that_waits_for_a_teardown_does_not_hang_the_watch(suite, options):
    suite.write(f"""{HEAD}
@pytest.fixture(scope="module")
def blocked():
    release = simcuda.block_stream()
    yield
    release()
@pytest.mark.parametrize("n", range(20))
def test_it(blocked, n): simcuda.launch()
""")
    outcome = suite.preflight(*options, plugins=["timeout"])
    assert (outcome.code, set(outcome.tests.values())) == (0, {"passed"})
    # Only the first test is waited for, at about 50 polls a second.
    assert [name for _, name in suite.simulator.calls()].count("cuStreamQuery") < 250


def test_a_slow_kernel_that_traps_is_waited_for(suite):
    suite.write(
        SUITE.replace(
            "simcuda.poison(", "simcuda.set_scenario(kernel_seconds=0.3); simcuda.poison("
        )
    )
    assert list(suite.preflight().failures) == ["test_culprit"]


def test_a_trap_that_outlasts_the_wait_names_both_suspects(suite):
    suite.write(f"""{HEAD}
def test_culprit():
    global release
    release = simcuda.block_stream()
    simcuda.poison(sync=False)
def test_next(): release()
""")
    outcome = suite.preflight()
    assert (outcome.code, outcome.tests["test_culprit"]) == (1, "passed")
    assert f"Or {CULPRIT} did: it left work running" in outcome.details("test_next")


@pytest.mark.parametrize(
    "function",
    [
        "cuDeviceGetCount",
        "cuDevicePrimaryCtxGetState",
        "cuDevicePrimaryCtxRetain",
        "cuCtxPushCurrent",
    ],
)
def test_a_sticky_error_from_any_call_is_the_answer(suite, function):
    suite.write(f"""{HEAD}import threading
def test_culprit():
    thread = threading.Thread(target=simcuda.poison, args=("assert", False))
    thread.start(); thread.join()
    simcuda.set_scenario(fail="{function}:710")
""")
    assert suite.run("--gpu-on-poison=skip").failures["test_culprit"]["poisoned"]


def test_under_mps_a_kernels_bug_is_not_taken_for_a_lost_gpu(suite):
    suite.machine(mps=True)
    suite.write(f"""{HEAD}
def test_culprit():
    simcuda.poison(sync=False)
    simcuda.set_scenario(mps=True, fail="cuStreamQuery:719")
""")
    outcome = suite.run("--gpu-require=device")
    assert (outcome.code, outcome.report["verdict"]) == (1, "ok")
