"""What a reader is shown in each common state, at 80 columns.

With ``UPDATE_SNAPSHOTS=1`` these tests rewrite ``snapshots/``. Read the difference.
"""

import os
from pathlib import Path

import pytest

SNAPSHOTS = Path(__file__).with_name("snapshots")
SUITE = """
    import torch

    @pytest.mark.cuda
    @pytest.mark.parametrize("size", [1, 2, 3])
    def test_matmul(size): torch.ones(size, device="cuda")

    @pytest.mark.cudnn
    def test_conv(): torch.ones(1, device="cuda")

    @pytest.mark.skipif(torch.cuda.device_count() < 4, reason="needs 4 GPUs")
    @pytest.mark.parametrize("shards", [2, 4])
    def test_sharding(shards): pass

    def test_tokenizer(): pass
"""
FAILURES = """
    import simcuda

    def test_sum(): assert 1 + 1 == 3
    def test_shape(): raise RuntimeError("cuDNN error: CUDNN_STATUS_BAD_PARAM")

    @pytest.mark.cuda
    @pytest.mark.parametrize("batch", [1, 2])
    def test_big(batch):
        simcuda.context()
        simcuda.set_scenario(devices=2, name="NVIDIA H100", neighbour_mib=16200)
        simcuda.alloc(500)
"""
GPUS = {"devices": 2, "name": "NVIDIA H100"}
STATES = {
    "laptop": (None, True),
    "healthy": (GPUS, True),
    "broken-driver": ({**GPUS, "init": 999}, True),
    "broken-install": (GPUS, {"cudnn": "9.12.0"}),
    "mixed-failures": (GPUS, True),
}


@pytest.mark.parametrize("state", STATES)
def test_each_state(suite, state):
    scenario, torch = STATES[state]
    if scenario:
        suite.machine(**scenario)
    suite.install(torch=torch)
    suite.write(SUITE + FAILURES * (state == "mixed-failures"))
    outcome = suite.preflight("--gpu-no-cache", "--gpu-summary=summary.md")
    summary = outcome.output.rpartition("= gpuenv =")[2].splitlines()[1:-1]
    assert max(map(len, summary)) <= 80
    assert ("= gpuenv checks =" in outcome.output) == (state != "laptop")
    # The folded details hold this machine's own variables and paths.
    markdown = (suite.folder / "summary.md").read_text("utf-8").partition("\n<details>")[0]
    for suffix, shown in ((".txt", "\n".join([*summary, ""])), (".md", markdown)):
        snapshot = SNAPSHOTS / f"{state}{suffix}"
        if os.environ.get("UPDATE_SNAPSHOTS"):
            snapshot.write_text(shown, "utf-8")
        assert shown == snapshot.read_text("utf-8")


def test_a_laptop_gets_its_table_of_checks_with_v(suite):
    suite.write("@pytest.mark.gpu\ndef test_it(): pass")
    assert "device blocked by driver" in suite.preflight("-v").text


def test_checks_that_only_count_still_steer_the_advice(suite):
    suite.machine()
    suite.write("""
        @pytest.mark.gpu
        def test_tool(): raise FileNotFoundError(2, "No such file or directory", "nvidia-smi")
        def test_guard(): raise RuntimeError("CUDA is not available")
    """)
    outcome = suite.run("--gpu-min-tests=1")
    assert "Why: nvidia-smi is not on PATH. The driver works." in outcome.text
    assert ("[no-driver]" in outcome.text, "Measure the real" in outcome.text) == (False, False)


def test_an_option_that_the_ini_file_turns_on_is_not_advised(suite):
    suite.ini("gpu_preflight = true")
    suite.write("def test_it(): raise RuntimeError('CUDA is not available')")
    note = suite.run().details("test_it")
    assert ("mark the test gpu" in note, "--gpu-preflight" in note) == (True, False)


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_subtests_add_up_to_pytests_count(suite):
    suite.write("""
        def test_it(subtests):
            for part in range(3):
                with subtests.test(part=part): raise RuntimeError("CUDNN_STATUS_BAD_PARAM")
    """)
    text = suite.run().text
    assert "3: 3 likely code pytest may also count 1 test whose subtests failed" in text
    assert "= 4 failed" in text
