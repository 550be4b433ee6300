"""The examples that need no real framework. tests/real runs the others."""

import pytest


def test_quickstart(suite):
    outcome = suite.example("quickstart").preflight()
    assert list(outcome.tests.values()) == ["skipped"] * 3 + ["passed"]
    assert outcome.code == 0


def test_import_order(suite):
    suite.example("import_order").machine()
    assert "`import rude_library` [import-order]" in suite.preflight().reason("test_cuda_starts")
    assert suite.preflight("-o", "gpu_init_first=true").tests == {"test_cuda_starts": "passed"}


def test_cupy_before_init(suite):
    suite.example("cupy_before_init").machine()
    suite.install(cupy=True)
    outcome = suite.preflight()
    assert "never initialised in this process" in outcome.details(
        "test_before_anything_started_cuda"
    )
    assert "then this test forked" in outcome.details("test_in_a_forked_child")


def test_torch7_bindings(suite):
    outcome = suite.example("torch7_bindings").preflight()
    causes = [failure["cause"] for failure in outcome.report["failures"]]
    assert causes == ["cudnn-version-mismatch"] * 2 + ["library-not-found"]
    assert "CUDNN_PATH" in outcome.text.partition("Avoid:")[2]
    assert "R7" in outcome.text
    assert "is a dangling link" in outcome.details("test_lua_script[dangling]")


@pytest.mark.parametrize("driver", [False, True])
def test_jax_check_skips_without_a_driver_or_without_jax(suite, driver):
    suite.example("jax_check")
    if driver:
        suite.machine()
    reason = suite.preflight().reason("test_arrays_are_on_the_gpu")
    assert reason.endswith("[not-installed]" if driver else "[no-driver]")
