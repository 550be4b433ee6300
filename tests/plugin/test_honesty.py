"""Ways in which a bug could be hidden, or a healthy machine blamed."""

import pytest

NO_DRIVER = "RuntimeError('Found no NVIDIA driver on your system.')"
HEAD = "import os, simcuda\npytestmark = pytest.mark.gpu\n"


def test_try_does_not_excuse_what_only_resembles_the_fault(suite):
    suite.write(f"""
        import subprocess, sys
        def child(code):
            subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
        SAID = "import os, sys; print('Found no NVIDIA driver on your system.', file=sys.stderr)"
        def test_assert_then_cleanup():
            try: assert 1 + 1 == 3
            finally: raise {NO_DRIVER}
        def test_bug_then_cleanup():
            try: [][0]
            finally: raise {NO_DRIVER}
        def test_child_goes_on(): child(SAID + "; sys.exit('wrong result')")
        def test_child_dies(): child(SAID + "; os.abort()")
        def test_verdict(): pytest.fail("expected 'Found no NVIDIA driver on your system.'")
        def test_typo(): raise ValueError("Unknown backend: 'gpu'")
        def test_child_really_fails(): child("raise " + {NO_DRIVER!r})
    """)
    results = list(suite.preflight("--gpu-policy=try").tests.values())
    assert results == ["failed"] * 6 + ["xfailed"]


def test_a_library_that_lost_its_optional_import_is_an_error(suite):
    suite.write("import torch", "library.py")
    suite.write("import library")
    assert suite.preflight().code == 2
    suite.ini("gpu_paths = test_it.py: torch")
    assert suite.preflight().code == 0


def test_a_probe_does_not_blame_the_machine_for_memory_that_a_test_holds(suite):
    suite.machine()
    suite.install(torch={"fail": "conv:cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"})
    suite.write(f"""{HEAD}
def test_fills():
    simcuda.alloc(16200)
    raise RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED")
""")
    outcome = suite.run("--gpu-require=device", "--gpu-policy=try")
    assert (outcome.code, outcome.checks["cudnn"]["status"]) == (1, "inconclusive")
    assert "Likely: too little memory" in outcome.details("test_fills")


@pytest.mark.parametrize("variables", ["", "env -u PYTEST_CURRENT_TEST"])
def test_a_server_that_a_test_left_running_is_no_stranger(suite, variables):
    suite.machine()
    server = "import os, simcuda, time\nsimcuda.alloc(16000); os.mkdir('up')\n"
    suite.write(server + "while os.path.exists('up'): time.sleep(0.05)", "server.py")
    suite.write(f"""{HEAD}
import sys, time
def test_client(request):
    os.system(f"{variables} {{sys.executable}} server.py &")
    request.addfinalizer(lambda: os.rmdir("up"))
    while not os.path.exists("up"): time.sleep(0.05)
    simcuda.alloc(1000)
""")
    outcome = suite.run("--gpu-require=device")
    assert (outcome.code, "this test holds 15.6 GiB" in outcome.text) == (1, True)


def test_a_recheck_is_not_misled_by_a_tests_patches(suite):
    suite.machine()
    (suite.folder / "driver").symlink_to(suite.simulator.libraries)
    suite.env["LD_LIBRARY_PATH"] = "driver"
    suite.write(f"""{HEAD}
from unittest.mock import Mock
def test_it(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("subprocess.Popen", Mock())
    raise RuntimeError("CUDA error: unknown error")
""")
    outcome = suite.run("--gpu-require=device")
    assert (outcome.code, "The driver still answers" in outcome.text) == (1, True)


@pytest.mark.parametrize("hook", ["configure", "sessionstart", "collection_modifyitems"])
def test_a_conftest_that_exits_green_cannot_dodge_the_requirement(suite, hook):
    suite.write(f"def pytest_{hook}(): pytest.exit('no GPU', returncode=0)", "conftest.py")
    outcome = suite.run("--gpu-require=device")
    assert (outcome.code, outcome.report["run"]["exit_code"]) == (69, 69)
    suite.machine()
    assert suite.run("--gpu-require=device").code == 0


def test_nor_can_one_that_exits_from_the_summary(suite):
    suite.write("def pytest_terminal_summary(): pytest.exit('ok', returncode=0)", "conftest.py")
    suite.write("def test_it(): pass")
    assert suite.run("--gpu-min-tests=1").code == 69


def test_the_requirement_holds_where_pytest_is_called_from_a_handler(suite):
    suite.write("def test_it(): pass")
    arguments = suite.command("--gpu-require=device")[3:]
    script = f"import pytest, sys\ntry: 1 / 0\nexcept Exception: sys.exit(pytest.main({arguments}))"
    assert suite.execute([suite.python, "-c", script]).code == 69


def test_an_expected_poisoning_does_not_excuse_what_follows(suite):
    suite.machine()
    suite.write("""
        import simcuda
        @pytest.fixture(scope="session")
        def server():
            yield
            raise SystemError
        @pytest.mark.xfail
        def test_culprit(request):
            if request.config.getoption("gpu_on_poison"): request.getfixturevalue("server")
            simcuda.poison()
        def test_gives_up():
            try: simcuda.work()
            except RuntimeError: pytest.skip()
    """)
    outcome = suite.preflight()
    assert (outcome.code, "test_culprit poisoned CUDA" in outcome.text) == (1, True)
    outcome = suite.preflight("--gpu-on-poison=restart")
    assert (outcome.code, outcome.failures["test_culprit"]["when"]) == (1, "teardown")


def test_a_tests_timer_does_not_fire_inside_a_probe(suite):
    suite.machine()
    suite.write(f"""{HEAD}
def test_it():
    simcuda.set_scenario(hang="cuInit")
    raise RuntimeError("CUDA error: unknown error")
""")
    outcome = suite.preflight("--timeout=2", "--gpu-timeout=4", plugins=["timeout"])
    assert (outcome.code, outcome.checks["driver"]["cause"]) == (1, "gpu-hang")


@pytest.mark.parametrize(
    "patch",
    [
        "monkeypatch.setattr('platform.node', lambda: 1 / 0)",
        "monkeypatch.setattr('pathlib.Path.glob', lambda *_: [])",
        "monkeypatch.setattr('sys.platform', 'darwin')",
        "monkeypatch.setattr('os.path.exists', lambda _: False)",
    ],
)
def test_a_first_failure_amid_patches_costs_at_most_its_own_note(suite, patch):
    suite.write(f"""
        def test_patched(monkeypatch):
            {patch}
            raise RuntimeError("CUDNN_STATUS_BAD_PARAM")
        def test_later(): raise RuntimeError("CUDA error: out of memory")
        def test_unharmed():
            import ctypes, psutil
            assert psutil.Process().memory_maps() and ctypes.DEFAULT_MODE == ctypes.RTLD_LOCAL
    """)
    outcome = suite.run(reports=False)
    assert (outcome.code, "gpuenv: out-of-memory" in outcome.output) == (1, True)
    assert outcome.tests["test_unharmed"] == "passed"


@pytest.mark.parametrize("option", ["-pno:terminal", "-pno:capture", "--lf"])
def test_gating_and_restarts_survive_other_options(suite, option):
    suite.machine()
    suite.write(f"""{HEAD}
def test_first(): simcuda.poison()
def test_second(): simcuda.poison()
def test_fine(): simcuda.work()
@pytest.mark.cupy
def test_gated(): pass
""")
    outcome = suite.preflight("--gpu-on-poison=restart", option)
    assert list(outcome.tests.values()) == ["failed", "failed", "passed", "skipped"]


def test_a_bug_beside_a_gpu_error_is_not_put_on_the_machine(suite):
    suite.write(f"""
        import sys
        if sys.version_info < (3, 11): from exceptiongroup import ExceptionGroup
        def test_group(): raise ExceptionGroup("two", [IndexError(), {NO_DRIVER}])
        def test_cleanup():
            try: assert 1 + 1 == 3
            finally: raise {NO_DRIVER}
        def test_twice(): raise ExceptionGroup("two", [{NO_DRIVER}, {NO_DRIVER}])
        def test_reported():
            try: raise {NO_DRIVER}
            except RuntimeError as error: pytest.fail(str(error))
    """)
    suite.write(f">>> 1 + 1\n3\n>>> raise {NO_DRIVER}\n", "test_text.txt")
    outcome = suite.preflight("--doctest-continue-on-failure")
    assert {name: failure["blame"] for name, failure in outcome.failures.items()} == {
        "test_group": "unknown",
        "test_cleanup": "unknown",
        "test_text.txt": "unknown",
        "test_twice": "environment",
        "test_reported": "environment",
    }
    assert "another error, which may be a bug" in outcome.details("test_group")


def test_asserting_that_cuda_is_there_is_no_bug_where_it_is_not(suite):
    suite.install(torch=True)
    suite.write("""
        import torch
        def test_devices():
            assert torch.cuda.device_count() == 8
        def test_bug(): assert 1 == 2
        def test_choice():
            assert "tpu" == ("cuda" if torch.cuda.is_available() else "cpu")
        def test_negative(monkeypatch):
            monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
            assert not torch.cuda.is_available()
    """)
    outcome = suite.preflight()
    assert [failure["blame"] for failure in outcome.failures.values()] == ["unknown", *["code"] * 3]
    assert "[no-driver]" in outcome.details("test_devices")


def test_a_marked_test_that_passed_without_its_gpu_is_not_said_not_to_have_run(suite):
    suite.write("@pytest.mark.cuda\ndef test_it(): pass")
    assert "no GPU test ran." in suite.preflight("--gpu-policy=try").text
