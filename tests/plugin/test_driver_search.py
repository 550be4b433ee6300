"""A healthy machine whose driver is not on the loader's path."""

import pytest

from tests.install.miniature import compile_library

# Like the CUDA runtime, it opens the driver by name at its first call.
RUNTIME = """
#include <dlfcn.h>
int start(void) { return dlopen("libcuda.so.1", RTLD_NOW) ? 0 : 35; }
"""
MARKED = "@pytest.mark.gpu\ndef test_gpu(): pass\n"
REFUSING = "int cuInit(int f) { return 803; } int cuDriverGetVersion(int *v) { return 803; }"


@pytest.fixture
def suite(suite):
    suite.machine()
    del suite.env["LD_LIBRARY_PATH"]
    return suite


def runtime(suite, path):
    return compile_library(path, RUNTIME, search=suite.simulator.libraries, tag="RUNPATH")


def install_torch_with_runpath(suite):
    suite.install(torch=True)
    library = runtime(suite, suite.packages / "torch/lib/libtorch_cuda.so")
    with (suite.packages / "torch/__init__.py").open("a") as file:
        file.write(f"\nimport ctypes; ctypes.CDLL({str(library)!r}).start()\n")


def statuses(outcome):
    return {check["status"] for check in outcome.checks.values()}


def test_a_frameworks_runpath_is_followed(suite):
    install_torch_with_runpath(suite)
    suite.write("@pytest.mark.gpuenv('torch')\ndef test_gpu(): pass")
    outcome = suite.preflight()
    assert (outcome.tests, statuses(outcome)) == ({"test_gpu": "passed"}, {"passed"})
    assert outcome.checks["driver"]["facts"]["by_runpath"]
    assert "driver_version" in outcome.checks["nvml"]["facts"]
    assert suite.gpuenv("check").code == 0


def test_a_driver_that_one_framework_has_loaded_serves_the_other(suite):
    install_torch_with_runpath(suite)
    suite.install(cupy=True)
    suite.write("import torch\n@pytest.mark.cupy\ndef test_gpu(): pass")
    assert suite.preflight().tests == {"test_gpu": "passed"}


@pytest.mark.parametrize("options", [(), ("-n2",)], ids=["alone", "xdist"])
def test_the_runpath_of_the_suites_library_serves_every_probe(suite, options):
    runtime(suite, suite.folder / "libwork.so")
    suite.write("""
        import ctypes
        work = ctypes.CDLL("./libwork.so")
        pytestmark = pytest.mark.gpu
        def test_gpu(): assert work.start() == 0
        def test_bug(): raise RuntimeError("CUDA error: unspecified launch failure")
    """)
    outcome = suite.preflight(*options, plugins=["xdist"])
    assert outcome.tests == {"test_gpu": "passed", "test_bug": "failed"}
    assert (statuses(outcome), outcome.report["findings"]) == ({"passed"}, [])
    assert "a kernel runs in a fresh process" in outcome.details("test_bug")


def test_the_driver_that_pytest_has_loaded_replaces_a_bad_one(suite):
    suite.env["LD_LIBRARY_PATH"] = str(suite.folder / "old")
    compile_library(suite.folder / "old/libcuda.so.1", REFUSING)
    suite.install(torch=True)
    good = suite.simulator.libraries / "libcuda.so.1"
    suite.write(f"import ctypes; ctypes.CDLL({str(good)!r})", "conftest.py")
    suite.write("import torch\n" + MARKED)
    outcome = suite.preflight("--gpu-require=torch")
    assert (outcome.code, outcome.tests) == (0, {"test_gpu": "passed"})


def test_a_loaded_driver_that_no_probe_can_load_gates_nothing(suite):
    good = suite.simulator.libraries / "libcuda.so.1"
    suite.write(
        f"""
        import ctypes, os, shutil
        ctypes.CDLL(os.path.abspath(shutil.copy({str(good)!r}, "unpacked.so")))
        os.remove("unpacked.so")
        """,
        "conftest.py",
    )
    suite.write(MARKED)
    outcome = suite.preflight()
    assert (outcome.tests, statuses(outcome)) == ({"test_gpu": "passed"}, {"inconclusive"})
