"""Which tests used the GPU, in suites that have none of our marks. tests/triage has the rules."""

import jsonschema
import pytest

from tests.plugin.suite import SCHEMA

WORK = {"torch": "torch.empty(4, device='cuda')", "cupy": "cupy.empty(4)"}
OWN_SKIPS = """
    import torch, unittest
    @pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
    def test_skipif(): pass
    class TestUnit(unittest.TestCase):
        @unittest.skipUnless(torch.cuda.is_available(), "test requires a GPU")
        def test_unit(self): pass
    def test_body(): pytest.skip("needs 8 GPUs")
    def test_slow(): pytest.skip("slow")
    def test_cpu(): pass
"""


def uses(outcome):
    return {test["nodeid"].rpartition("::")[2]: test["use"] for test in outcome.report["gpu_tests"]}


def self_skipped(outcome):
    return sorted(test["nodeid"].rpartition("::")[2] for test in outcome.report["self_skipped"])


@pytest.mark.parametrize(
    ("framework", "options"),
    [("torch", ["--gpu-preflight"]), ("cupy", []), ("torch", ["--gpu-min-tests=5", "-n2"])],
)
def test_use_is_measured_for_each_test(suite, framework, options):
    suite.machine()
    suite.install(**{framework: True})
    suite.write(f"""
        import {framework}, subprocess
        def work(): {WORK[framework]}
        @pytest.fixture(scope="module", autouse=True)
        def shared(): work(); yield; work()
        @pytest.fixture
        def before(): work()
        @pytest.fixture
        def after(): yield; work()
        def test_first(): pass
        def test_body(): work()
        def test_setup(before): pass
        def test_teardown(after): pass
        @pytest.mark.gpu
        def test_child(): subprocess.run("true")
        @pytest.mark.gpu
        def test_idle(): pass
        def test_last(): pass
    """)
    outcome = suite.run(*options, plugins=["xdist"])
    seen = dict.fromkeys(["test_body", "test_setup", "test_teardown"], "seen")
    assert uses(outcome) == {**seen, "test_child": "unknown", "test_idle": "not-seen"}
    assert (outcome.code, outcome.report["run"]["gpu_tests_run"]) == (0, 5)
    jsonschema.validate(outcome.report, SCHEMA)


def test_use_is_measured_after_a_restart(suite):
    suite.machine()
    suite.install(torch=True)
    suite.write(f"""
        import simcuda, torch
        def test_culprit(): simcuda.poison()
        def test_cpu(): pass
        def test_gpu(): {WORK["torch"]}
    """)
    outcome = suite.preflight("--gpu-on-poison=restart")
    assert uses(outcome) == {"test_culprit": "seen", "test_gpu": "seen"}


def test_measuring_starts_nothing(suite):
    suite.machine()
    suite.install(torch=True, cupy=True)
    suite.write("import torch, cupy\ndef test_a(): pass\ndef test_b(): pass")
    assert suite.run("--gpu-count=used").report["gpu_tests"] == []
    assert suite.simulator.calls() == []


def test_marks_alone_do_not_count_where_nothing_opened_the_gpu(suite):
    suite.machine()
    suite.write("""
        pytestmark = pytest.mark.gpu
        @pytest.mark.xfail
        def test_expected(): raise SystemError
        def test_on_the_cpu(): pass
    """)
    outcome = suite.run("--gpu-min-tests=1")
    assert outcome.code == 69
    assert "1 marked test ran, but no process opened the GPU." in outcome.text
    assert suite.run("--gpu-min-tests=1", "--gpu-count=marked").code == 0


def test_the_probes_for_a_failure_are_not_the_suites_children(suite):
    suite.machine()
    suite.write("@pytest.mark.gpu\ndef test_it(): raise RuntimeError('CUDA error: unknown error')")
    outcome = suite.preflight()
    assert "The driver still answers" in outcome.text
    assert (uses(outcome), outcome.report["run"]["gpu_tests_run"]) == ({"test_it": "not-seen"}, 0)


def test_a_unittest_case_that_fails_on_the_gpu_is_seen(suite):
    suite.machine()
    suite.install(torch=True)
    suite.write(f"""
        import torch, unittest
        class TestIt(unittest.TestCase):
            def test_it(self): {WORK["torch"]}; self.fail()
    """)
    assert uses(suite.preflight()) == {"test_it": "seen"}


def test_a_context_that_a_fixture_closes_again_is_seen(suite):
    suite.machine()
    suite.write("""
        import simcuda
        @pytest.fixture
        def context():
            simcuda.context()
            yield
            simcuda.call("cuCtxSetCurrent", None)
            simcuda.call("cuDevicePrimaryCtxRelease_v2", 0)
        @pytest.mark.gpu
        def test_it(context): pass
    """)
    outcome = suite.run("--gpu-count=used", reports=False)
    assert "GPU tests: 1 ran" in outcome.text


def test_a_test_that_crashes_its_worker_is_listed_as_failed(suite):
    suite.machine()
    suite.write("import os\n@pytest.mark.gpu\ndef test_it(): os._exit(1)")
    tests = suite.run("-n1", plugins=["xdist"]).report["gpu_tests"]
    assert [test["outcome"] for test in tests] == ["failed"]


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 9 added subtests")
def test_skips_in_subtests_are_counted(suite):
    suite.machine(init=999)
    suite.write("""
        def test_it(subtests):
            for n in range(3):
                with subtests.test(n=n): pytest.skip("needs CUDA")
    """)
    assert "[unknown-error] 3 skipped themselves" in suite.preflight().text


def test_a_line_for_pyproject_can_be_pasted_there(suite):
    suite.install(torch=True)
    (suite.folder / "pytest.ini").unlink()
    settings = suite.write("[tool.pytest.ini_options]\n", "pyproject.toml")
    suite.write(f"import torch\ndef test_gpu(): {WORK['torch']}")
    suite.write("def test_bug(): assert 0", "test_other.py")
    shown = suite.preflight().output.partition("settings:\n")[2].partition("\n]\n")[0]
    settings.write_text(f"{settings.read_text()}{shown}]")
    outcome = suite.preflight()
    assert outcome.tests == {"test_gpu": "skipped", "test_bug": "failed"}
    assert "1 GPU test skipped. 1 failure with no known GPU cause." in outcome.text


def test_a_short_count_says_why(suite):
    suite.machine()
    suite.write("""
        @pytest.mark.parametrize("n", range(8))
        def test_api(n): pytest.skip("SCIPY_ARRAY_API is not set")
    """)
    outcome = suite.run("--gpu-min-tests=1", "-k", "api")
    assert "Too few GPU tests: 0 ran, 1 required." in outcome.text
    assert '8 were skipped: "SCIPY_ARRAY_API is not set"' in outcome.text
    assert "-k api" in outcome.text


@pytest.mark.parametrize(
    ("scenario", "torch", "options", "cause"),
    [({"init": 999}, True, ["-n2"], "unknown-error"), ({}, "cpu", [], "cpu-only-build")],
)
def test_a_suites_own_skips_are_put_under_the_measured_cause(
    suite, scenario, torch, options, cause
):
    suite.machine(**scenario)
    suite.install(torch=torch)
    suite.write(OWN_SKIPS)
    suite.write("pytest.skip('no GPU', allow_module_level=True)", "test_module.py")
    outcome = suite.preflight(*options, plugins=["xdist"])
    assert self_skipped(outcome) == ["test_body", "test_module.py", "test_skipif", "test_unit"]
    assert (outcome.code, outcome.report["gated"]) == (0, [])
    assert cause in [finding["cause"] for finding in outcome.report["findings"]]
    assert "no test affected" not in outcome.text.lower()


def test_the_pattern_for_own_skips_can_be_set(suite):
    suite.install(torch=True)
    suite.write(OWN_SKIPS)
    suite.ini("gpu_skip_reasons = ^SLOW$")
    assert self_skipped(suite.run()) == ["test_slow"]


RULES = """
    markers = distributed
    gpu_markers =
        distributed: torch, devices={num_gpus}
        skipif(min_cuda_gpus): torch, devices={min_cuda_gpus}
    gpu_parameters = namespace=cupy: cupy
"""
GUARDED = """
    @pytest.mark.distributed(num_gpus=1)
    def test_one(): pass
    @pytest.mark.distributed(num_gpus=2)
    def test_two(): pass
    @pytest.mark.skipif(False, reason="", min_cuda_gpus=2)
    def test_run_if(): pass
    @pytest.mark.skipif(False, reason="")
    def test_other_skipif(): pass
    @pytest.mark.parametrize("namespace", ["numpy", "cupy"])
    def test_api(namespace): pass
    @pytest.mark.parametrize("device", ["cuda:1"])
    def test_on(device): pass
"""


def test_lines_read_a_marks_arguments_and_a_parameters_value(suite):
    suite.machine()
    suite.install(torch=True)
    suite.ini(RULES)
    suite.write(GUARDED)
    skipped = [name for name, result in suite.preflight().tests.items() if result == "skipped"]
    assert skipped == ["test_two", "test_run_if", "test_api[cupy]", "test_on[cuda:1]"]


def test_the_list_says_what_each_test_needs_and_why_and_runs_nothing(suite):
    suite.machine()
    suite.ini(RULES)
    suite.write(GUARDED)
    outcome = suite.run("--gpu-list", "--gpu-min-tests=9", "-n2", plugins=["xdist"])
    assert [line for line in outcome.output.splitlines() if "test_it.py" in line] == [
        "test_it.py::test_one  needs torch (gpu_markers: distributed)",
        "test_it.py::test_two  needs torch, devices=2 (gpu_markers: distributed)",
        "test_it.py::test_run_if  needs torch, devices=2 (gpu_markers: skipif(min_cuda_gpus))",
        "test_it.py::test_api[cupy]  needs cupy (parameter namespace=cupy)",
        "test_it.py::test_on[cuda:1]  needs device, devices=2 (parameter device=cuda:1)",
    ]
    assert (outcome.code, outcome.tests, suite.simulator.calls()) == (0, {}, [])


def test_the_two_selections_are_a_partition(suite):
    suite.ini(RULES)
    suite.write(GUARDED + "    def test_hooked(): pass")
    suite.write(
        "def pytest_collection_modifyitems(items): items[-1].add_marker('gpu')", "conftest.py"
    )
    on_cpu = suite.run("--gpu-select=cpu", reports=False)
    assert list(on_cpu.tests) == ["test_other_skipif", "test_api[numpy]"]
    assert "6 deselected" in on_cpu.output
    on_gpu = suite.run("--gpu-select=gpu", "-n2", plugins=["xdist"])
    assert (len(on_gpu.tests), "test_hooked" in on_gpu.tests) == (6, True)


@pytest.mark.parametrize(("has_gpu", "options"), [(True, ["-n2"]), (False, [])])
def test_the_suggested_line_covers_the_tests_and_no_others(suite, has_gpu, options):
    if has_gpu:
        suite.machine()
    suite.install(torch=True)
    suite.ini("markers = heavy")
    suite.write(f"""
        import torch
        @pytest.mark.heavy
        @pytest.mark.parametrize("n", range(2))
        def test_gpu(n): {WORK["torch"]}
        def test_cpu(): pass
    """)
    outcome = suite.preflight(*options, plugins=["xdist"])
    line = {"option": "gpu_markers", "line": "heavy: torch", "tests": 2}
    assert (outcome.report["suggestions"], "heavy: torch" in outcome.text) == ([line], True)
    suite.ini("gpu_markers = heavy: torch")
    outcome = suite.preflight()
    assert (outcome.code, outcome.tests["test_cpu"], outcome.report["suggestions"]) == (
        0,
        "passed",
        [],
    )
