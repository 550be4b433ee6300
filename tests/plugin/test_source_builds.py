"""A CuPy whose package name does not say what it was built for, with no NVIDIA driver."""

import pytest

from tests.install.miniature import compile_library

MARKED = "@pytest.mark.cupy\ndef test_gpu(): pass\n"


def link_runtime(suite, library):
    needed = compile_library(suite.temp / library, "")
    compile_library(suite.packages / "cupy_backends/cuda/api/runtime.abi3.so", "", needed)


@pytest.mark.parametrize(("build", "result"), [("rocm", "passed"), ("cuda", "skipped")])
def test_where_no_file_tells_the_import_does(suite, build, result):
    suite.install(cupy={"build": build, "from_source": True})
    suite.write(MARKED)
    outcome = suite.preflight()
    assert outcome.tests == {"test_gpu": result}
    assert bool(outcome.report["findings"]) == (build == "cuda")


def test_a_build_that_links_to_hip_runs_even_for_a_module_that_does_not_import_it(suite):
    suite.install(cupy={"build": "rocm", "from_source": True})
    link_runtime(suite, "libamdhip64.so.7")
    suite.write("@pytest.mark.cuda\ndef test_gpu(): pass")
    assert suite.preflight().tests == {"test_gpu": "passed"}


def test_a_build_that_does_not_is_gated_without_an_import(suite):
    suite.install(cupy={"from_source": True})
    link_runtime(suite, "libcudart.so.13")
    suite.write(MARKED)
    assert (suite.preflight().tests, suite.steps()) == ({"test_gpu": "skipped"}, [])
