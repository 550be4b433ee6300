"""Ways in which a run could lose a guard that the user had set."""

import json
import signal
import threading

import pytest

from tests.plugin.suite import eventually

ONE = "@pytest.mark.gpu\ndef test_gpu(): pass\n"
YESTERDAY = '{"schema": 1, "verdict": "ok", "run": {"ending": "finished", "exit_code": 0}}'
# As a full disk does, this refuses to let any file grow.
FILL_THE_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))"


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [("cupy", "device", 69), ("devices=2", "devices=1", 69), ("driver", "memory=1GiB", 0)],
)
def test_requirements_add_up(suite, first, second, code):
    suite.machine()
    suite.ini(f"addopts = --gpu-require={first}")
    suite.write(ONE)
    assert suite.run(f"--gpu-require={second}").code == code


@pytest.mark.parametrize("guard", ["--gpu-min-tests=1", "--gpu-require=device"])
@pytest.mark.parametrize(
    "conftest",
    [
        "def pytest_configure(): pytest.exit('no GPU', returncode=0)",
        "def pytest_sessionstart(): pytest.exit('no GPU', returncode=0)",
        "def pytest_sessionfinish(): pytest.exit('no GPU', returncode=0)",
        "raise SystemExit",
    ],
    ids=["configure", "sessionstart", "sessionfinish", "import"],
)
def test_a_conftest_that_exits_green_dodges_no_guard(suite, guard, conftest):
    suite.write(conftest, "conftest.py")
    suite.write(ONE)
    outcome = suite.run(guard)
    assert (outcome.code, outcome.report["run"]["exit_code"]) == (69, 69)
    assert ("Too few GPU tests: " if "min-tests" in guard else "Unmet: ") in outcome.output


def test_listing_the_markers_is_no_run(suite):
    suite.write(YESTERDAY, "report.json")
    outcome = suite.run("--gpu-min-tests=1", "--markers")
    assert (outcome.code, outcome.report) == (0, json.loads(YESTERDAY))


def test_tests_that_could_not_be_checked_do_not_count(suite):
    suite.machine()
    suite.write("import tempfile; tempfile.tempdir = '/proc/nowhere'", "conftest.py")
    suite.write(ONE)
    outcome = suite.run("--gpu-min-tests=1")
    assert (outcome.code, outcome.tests) == (69, {"test_gpu": "passed"})
    assert "gpuenv itself failed" in outcome.text


@pytest.mark.parametrize("selection", ["-knothing", "-mnothing"])
def test_selecting_nothing_is_not_green_beside_a_skipped_module(suite, selection):
    suite.write("import cupy", "test_gpu.py")
    suite.write("def test_cpu(): pass")
    assert suite.preflight(selection).code == 5


def test_a_failed_test_that_is_then_skipped_stays_a_last_failure(suite):
    suite.machine()
    suite.write("""
        import os, simcuda
        pytestmark = pytest.mark.gpu
        def test_culprit():
            assert os.path.exists("again")
            simcuda.poison()
        def test_bug(): assert 0
        def test_sound(): pass
    """)
    suite.preflight()
    suite.write("", "again")
    assert suite.preflight().tests["test_bug"] == "skipped"
    listed = json.loads((suite.folder / ".pytest_cache/v/cache/lastfailed").read_text())
    assert sorted(listed) == ["test_it.py::test_bug", "test_it.py::test_culprit"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_is_cancelled_in_the_first_check_leaves_no_earlier_report(suite, ending):
    suite.machine(hang="cuInit")
    report, summary = suite.write(YESTERDAY, "report.json"), suite.write("All is well", "it.md")
    with suite.start(suite.command("--gpu-require=device", "--gpu-summary=it.md")) as process:
        assert eventually(suite.simulator.calls)
        process.send_signal(ending)
    assert json.loads(report.read_text())["run"]["ending"] == "running"
    assert "All is well" not in summary.read_text()


@pytest.mark.parametrize("dies", [False, True])
def test_a_full_disk_leaves_no_report_that_is_wrong(suite, dies):
    suite.write(f"""
        import os
        def test_fills(): {FILL_THE_DISK}; assert 0
        def test_last(): {"os.abort()" if dies else "pass"}
    """)
    command = suite.command("-s", "-pno:cacheprovider")
    outcome = suite.execute([word for word in command if "junit" not in word])
    assert not (suite.folder / "report.json").exists()
    assert dies or "cannot write" in outcome.text


def test_a_disk_that_is_full_from_the_start_leaves_no_earlier_report(suite):
    report = suite.write(YESTERDAY, "report.json")
    script = f"{FILL_THE_DISK}; import pytest; exit(pytest.main({suite.command('-s')[3:]}))"
    assert (suite.execute([suite.python, "-c", script]).code, report.exists()) == (4, False)


@pytest.mark.parametrize("workers", [[], ["-n1"]], ids=["serial", "xdist"])
def test_a_hung_driver_is_named_while_a_conftest_is_stuck_in_it(suite, workers):
    suite.machine(hang="cuInit")
    suite.write("import simcuda; simcuda.init()", "conftest.py")
    command = suite.command("--gpu-preflight", "--gpu-timeout=1", *workers, plugins=["xdist"])
    with suite.start(command) as process:
        deadline = threading.Timer(120, process.kill)
        deadline.start()
        line = process.stdout.readline()
        deadline.cancel()
        process.kill()
    assert line == "gpuenv: driver: no answer within 1 s during cuInit [check-timeout]\n"
    assert eventually(lambda: not suite.processes())


@pytest.mark.parametrize("workers", [[], ["-n2"]], ids=["serial", "xdist"])
def test_a_mistyped_mark_is_named(suite, workers):
    suite.ini("""
        markers = registered: used elsewhere
        gpu_markers =
            needs_cdua: device
            deselected: device
            registered: device
    """)
    suite.write("""
        @pytest.mark.needs_cuda
        def test_it(): pass
        @pytest.mark.deselected
        def test_other(): pass
    """)
    outcome = suite.preflight("-k", "not other", *workers, plugins=["xdist"])
    notice = "gpu_markers: no collected test has the mark needs_cdua; did you mean needs_cuda?"
    assert (outcome.report["notices"], notice in outcome.text) == ([notice], True)


def test_a_mark_that_other_files_may_have_is_not_named(suite):
    suite.ini("gpu_markers = needs_cuda: device")
    suite.write("def test_it(): pass")
    assert suite.preflight("test_it.py").report["notices"] == []
    assert len(suite.preflight().report["notices"]) == 1


@pytest.mark.parametrize("scope", ["class", "module", "session"])
@pytest.mark.parametrize("then", ["pass", "raise RuntimeError('no GPU')"])
def test_a_wider_fixtures_mark_gates_the_tests_that_use_it(suite, scope, then):
    suite.write(f"""
        @pytest.fixture(scope={scope!r})
        def model(request):
            request.applymarker(pytest.mark.gpu)
            {then}
        @pytest.fixture
        def batch(model): raise SystemError
        class TestIt:
            def test_first(self, model): raise SystemError
            def test_bug(self): assert 1 == 2
            def test_later(self, batch): pass
    """)
    expected = {"test_first": "skipped", "test_bug": "failed", "test_later": "skipped"}
    assert suite.preflight().tests == expected


@pytest.mark.parametrize("options", [[], ["--gpu-preflight"]], ids=["no-flag", "preflight"])
@pytest.mark.parametrize("fixture", ["fs", "fs_module"])
def test_failures_under_pyfakefs_get_their_ordinary_notes(suite, options, fixture):
    suite.write(f"""
        import os
        def test_first({fixture}): raise RuntimeError("CUDNN_STATUS_BAD_PARAM")
        def test_second({fixture}): raise RuntimeError("CUDA error: out of memory")
        def test_still_fake({fixture}): assert not os.path.exists(__file__)
    """)
    outcome = suite.run("-p", "pyfakefs.pytest_plugin", *options, reports=False)
    assert list(outcome.tests.values()) == ["failed", "failed", "passed"]
    assert "gpuenv: cudnn-bad-param" in outcome.details("test_first")
    assert "gpuenv: out-of-memory" in outcome.details("test_second")
    assert "itself failed" not in outcome.text


def test_a_note_that_a_tests_patches_break_is_left_out_in_silence(suite):
    suite.write("""
        def test_first(): assert 0
        def test_patched(monkeypatch):
            monkeypatch.setattr("pytest_gpuenv.knowledge.Catalog.match", None)
            raise RuntimeError("CUDNN_STATUS_BAD_PARAM")
    """)
    assert "gpuenv" not in suite.run("-q", "--tb=no", reports=False).output
    assert "gpuenv itself failed" in suite.run().text
