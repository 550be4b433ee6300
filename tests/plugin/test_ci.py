import json
import signal

import jsonschema
import pytest

from tests.plugin.suite import SCHEMA, Outcome, eventually

ONE = "@pytest.mark.gpu\ndef test_gpu(): pass\n"
VANISH = """
    import simcuda
    pytestmark = pytest.mark.gpu
    def test_before(): pass
    def test_vanishes():
        simcuda.set_scenario(init=999)
        raise RuntimeError("CUDA error: unknown error")
    def test_after(): raise SystemError
"""


def summary_of(outcome):
    return outcome.output.rpartition("= gpuenv =")[2].splitlines()


def test_require_does_not_depend_on_marks(suite):
    suite.write("def test_cpu(): open('ran', 'w')")
    outcome = suite.run("--gpu-require=torch", "--gpu-summary=out/summary.md")
    assert (outcome.code, (suite.folder / "ran").exists()) == (69, False)
    assert outcome.report["run"]["ending"] == "finished"
    assert "[no-driver]" in "".join(summary_of(outcome))
    assert "no-driver" in (suite.folder / "out/summary.md").read_text()
    jsonschema.validate(outcome.report, SCHEMA)


@pytest.mark.parametrize(
    ("needs", "code"),
    [
        ("torch,cudnn,devices=2,memory=16GiB,capability>=8.0,cuda>=12.4", 0),
        ("devices=3", 69),
        ("torch,cupy", 69),
        ("cudnn>=9.1,cudnn<9.2", 69),
    ],
)
def test_requirements(suite, needs, code):
    suite.machine(devices=2)
    suite.install(torch=True)
    suite.write(ONE)
    assert suite.run(f"--gpu-require={needs}").code == code


def test_require_ends_the_run_before_a_conftest_can_hang(suite):
    suite.machine(hang="cuInit")
    suite.write("import simcuda; simcuda.init()", "conftest.py")
    outcome = suite.run("--gpu-require=device", "--gpu-timeout=2")
    assert (outcome.code, outcome.report["run"]["exit_code"]) == (69, 69)
    assert "check-timeout" in outcome.details("preflight")
    assert suite.processes() == []


def test_min_tests_counts_only_gpu_tests_that_ran(suite):
    suite.write(ONE + "@pytest.mark.gpu\ndef test_skips(): pytest.skip()\ndef test_cpu(): pass")
    assert suite.preflight("--gpu-min-tests=1").code == 69
    assert suite.preflight("--gpu-min-tests=1", "--gpu-policy=try").code == 69
    alone = suite.run("--gpu-min-tests=1")
    assert (alone.code, alone.tests["test_gpu"]) == (69, "passed")
    suite.machine()
    suite.write("import simcuda\ndef test_opens(): simcuda.work()", "test_other.py")
    assert suite.preflight("--gpu-min-tests=2").code == 0
    assert suite.preflight("--gpu-min-tests=1", "-k", "nothing").code == 69
    suite.write("def test_bug(): assert 0", "test_bug.py")
    assert suite.preflight("--gpu-min-tests=3").code == 1


def test_a_gpu_that_vanishes_gates_the_rest_and_sends_the_job_elsewhere(suite):
    suite.write(VANISH)
    suite.machine()
    outcome = suite.run("--gpu-require=device")
    assert list(outcome.tests.values()) == ["passed", "failed", "xfailed"]
    assert (outcome.code, outcome.report["verdict"]) == (69, "broken")
    assert "worked earlier in this run, and no longer does" in outcome.details("test_vanishes")
    suite.machine()
    assert suite.run("--gpu-require=device", "--gpu-policy=try", "-k", "vanishes").code == 69
    suite.machine()
    assert suite.preflight().code == 1
    suite.machine()
    suite.write("def test_bug(): assert 0", "test_bug.py")
    assert suite.run("--gpu-require=device").code == 1


def test_an_error_that_only_sounds_like_the_machine_keeps_exit_1(suite):
    suite.machine()
    suite.write("def test_it(): raise RuntimeError('CUDA error: unknown error')")
    outcome = suite.run("--gpu-require=device")
    assert outcome.code == 1
    assert "The driver still answers" in outcome.details("test_it")


@pytest.mark.parametrize(
    ("error", "option", "cause", "code"),
    [
        ("Found no NVIDIA driver on your system.", "--gpu-preflight", "no-driver", 4),
        ("Found no NVIDIA driver on your system.", "--gpu-require=device", "no-driver", 69),
        ("Found no NVIDIA driver on your system.", "-q", "no-driver", 4),
        ("a plain bug", "--gpu-preflight", None, 4),
    ],
)
def test_a_conftest_that_fails_to_import_is_reported(suite, error, option, cause, code):
    suite.write(f"raise RuntimeError({error!r})", "conftest.py")
    outcome = suite.run(option, "--gpu-summary=summary.md")
    assert (outcome.code, outcome.report["run"]["ending"]) == (code, "conftest-error")
    assert outcome.failures["conftest.py"]["cause"] == cause
    assert ("gpuenv: no-driver" in outcome.output) == bool(cause)
    assert "conftest" in (suite.folder / "summary.md").read_text()
    assert eventually(lambda: not suite.processes())


def test_reports_are_written_when_no_test_ran(suite):
    outcome = suite.preflight()
    assert (outcome.code, outcome.report["run"]["tests_run"]) == (5, 0)
    assert outcome.checks["driver"]["cause"] == "no-driver"


@pytest.mark.usefixtures("ctrl_c")
def test_reports_are_written_after_ctrl_c(suite):
    suite.write(ONE + "def test_slow():\n    open('started', 'w'); import time; time.sleep(300)")
    with suite.start(suite.command("--gpu-preflight")) as process:
        assert eventually((suite.folder / "started").exists)
        process.send_signal(signal.SIGINT)
        process.communicate()
    report = Outcome(process.returncode, "", suite.folder).report
    assert (process.returncode, report["run"]["ending"], len(report["gated"])) == (
        2,
        "interrupted",
        1,
    )


def test_github_gets_a_step_summary_and_one_annotation_for_each_cause(suite):
    step = suite.write("earlier step\n", "step.md")
    suite.env.update(GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=str(step))
    suite.write("""
        @pytest.mark.parametrize("n", range(5))
        class TestAll:
            @pytest.mark.gpu
            def test_gpu(self, n): pass
            def test_memory(self, n): raise RuntimeError("CUDA error: out of memory")
    """)
    assert "::error" not in suite.run().output
    assert step.read_text() == "earlier step\n"
    commands = [line for line in suite.preflight().output.splitlines() if line.startswith("::")]
    assert len(commands) == 2
    assert step.read_text().startswith("earlier step\n")
    assert step.read_text().count("(gpuenv)") == 1


def test_users_text_stays_text_and_no_secret_is_reported(suite):
    suite.env.update(NVIDIA_API_KEY="s3cret", CUDA_TOKEN="s3cret", CUDA_HOME="/opt/cuda")
    suite.env.update(GITHUB_ACTIONS="true")
    suite.write(r"""
        @pytest.mark.parametrize("n", [1, 2], ids=["<b>|\x1b[2J", "##[error]x"])
        def test_it(n): raise RuntimeError("CUDA error: out of memory \x00\x1b[2J <img>\n::stop::")
    """)
    outcome = suite.preflight("--gpu-summary=summary.md", "--tb=no", "-rN")
    markdown = (suite.folder / "summary.md").read_text()
    assert "s3cret" not in json.dumps(outcome.report) + markdown + outcome.output
    assert outcome.report["environment"] == {"CUDA_HOME": "/opt/cuda"}
    assert not {"\x00", "\x1b"} & set(outcome.output + markdown)
    assert "\n::stop" not in outcome.output
    assert "gpuenv: out-of-memory" in outcome.details(outcome.cases[0].get("name"))


def test_junit_gains_no_element_or_attribute(suite):
    suite.write(ONE + "def test_conv(): raise RuntimeError('CUDNN_STATUS_BAD_PARAM')")
    cases = suite.preflight().cases
    shapes = {element.tag: set(element.attrib) for case in cases for element in case.iter()}
    assert shapes == {
        "testcase": {"classname", "name", "time"},
        "skipped": {"type", "message"},
        "failure": {"message"},
    }


def test_a_silent_fall_back_to_the_cpu_reaches_the_summary(suite):
    suite.write("""
        import warnings
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old")
        def test_it(): warnings.warn("an unrelated warning")
    """)
    outcome = suite.preflight("--disable-warnings")
    assert [fallback["cause"] for fallback in outcome.report["fallbacks"]] == ["driver-too-old"]
    assert "CUDA initialization" in "".join(summary_of(outcome))


@pytest.mark.parametrize("workers", [[], ["-n2"]], ids=["serial", "xdist"])
def test_hundreds_of_failures_of_three_causes_fit_one_screen(suite, workers):
    suite.machine()
    suite.write("""
        ERRORS = ["CUDA out of memory", "CUDNN_STATUS_BAD_PARAM", "CUDA error: unknown error"]
        @pytest.mark.parametrize("n", range(300))
        def test_it(n): raise RuntimeError(ERRORS[n % 3])
    """)
    outcome = suite.preflight("-q", "--tb=no", *workers, plugins=["xdist"])
    assert len(outcome.report["failures"]) == 300
    assert len(summary_of(outcome)) <= 24
    assert "[out-of-memory] 100 failed" in "".join(summary_of(outcome))
    samples = [function for _, function in suite.simulator.calls()].count("nvmlInit")
    assert samples < 50


def test_beside_every_installed_plugin(suite):
    del suite.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
    suite.write(ONE + "def test_conv(): raise RuntimeError('CUDNN_STATUS_BAD_PARAM')")
    outcome = suite.execute([suite.python, "-m", "pytest", "--gpu-preflight"])
    assert "1 failed, 1 skipped" in outcome.output
    assert outcome.output.count("gpuenv: cudnn-bad-param") == 1


def test_beside_reruns_coverage_and_html(suite):
    suite.write("""
        tries = []
        def test_flaky():
            tries.append(1)
            if len(tries) == 1: raise RuntimeError("CUDA error: out of memory")
        def test_always(): raise RuntimeError("CUDNN_STATUS_BAD_PARAM")
        @pytest.mark.gpu
        def test_gpu(): pass
    """)
    options = ["--reruns=1", "--cov=.", "--html=page.html"]
    outcome = suite.preflight(*options, plugins=["reruns", "cov", "html"])
    assert list(outcome.failures) == ["test_always"]
    assert "gpuenv: cudnn-bad-param" in (suite.folder / "page.html").read_text()
    assert [path.name for path in suite.folder.glob(".coverage*")] == [".coverage"]


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 9 added subtests")
def test_beside_subtests(suite):
    suite.machine()
    suite.write("""
        @pytest.mark.gpu
        def test_parts(subtests):
            with subtests.test("a"): pass
            with subtests.test("b"): raise RuntimeError("CUDNN_STATUS_BAD_PARAM")
    """)
    outcome = suite.preflight("--gpu-count=marked")
    assert "gpuenv: cudnn-bad-param" in outcome.output
    assert [failure["cause"] for failure in outcome.report["failures"]] == ["cudnn-bad-param"]
    assert outcome.report["run"]["gpu_tests_run"] == 1


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 9 added subtests")
def test_a_tolerated_subtest_does_not_fail_its_test(suite):
    suite.write("""
        def test_parts(subtests):
            with subtests.test("a"): raise RuntimeError("Found no NVIDIA driver on your system.")
    """)
    assert suite.preflight("--gpu-policy=try").code == 0
