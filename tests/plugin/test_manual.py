"""Runs the code blocks of the README and of docs/, as they stand there."""

import re
import shlex
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UNEDITED = "examples/unedited/test_unedited.py"
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."


def blocks(page, language=r"\w*"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (ROOT / page).read_text())


def without_times(text):
    return re.sub(r"\d+\.\ds", "0.0s", text)


def test_no_block_lacks_a_test_here():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    found = +Counter({page.stem: len(blocks(page)) for page in pages})
    assert found == {"README": 2, "adopting": 2, "options": 2, "records": 4, "writing-checks": 1}


@pytest.mark.parametrize(("block", "scenario"), [(0, {}), (1, {"init": 999})])
def test_the_readme_shows_real_output(suite, block, scenario):
    command, _, shown = blocks("README.md")[block].partition("\n")
    suite.machine(**scenario)
    suite.install(torch=True)
    suite.write((ROOT / UNEDITED).read_text(), UNEDITED)
    outcome = suite.run(*shlex.split(command.removeprefix("$ pytest")), reports=False)
    lines = iter(without_times(outcome.output).splitlines())
    assert [line for line in shown.splitlines() if line not in lines] == []


def test_declaring_what_needs_a_gpu(suite):
    suite.machine()
    suite.install(torch=True)
    suite.ini(blocks("docs/adopting.md")[0].removeprefix("[pytest]"))
    suite.write("""
        @pytest.mark.needs_cuda
        def test_one(): pass
        @pytest.mark.distributed(num_gpus=2)
        def test_two(): pass
    """)
    suite.write("def test_cupy(): pass", "tests/gpu/test_cupy.py")
    expected = {"test_one": "passed", "test_two": "skipped", "test_cupy": "skipped"}
    assert suite.preflight("--strict-markers").tests == expected


def test_listing_the_imports(suite):
    suite.machine()
    suite.install(torch=True)
    suite.ini(blocks("docs/adopting.md")[1].removeprefix("[pytest]"))
    for name in ("cv2", "mylibrary"):
        (suite.packages / f"{name}.py").touch()
    suite.write("@pytest.mark.gpu\ndef test_it(): pass")
    assert suite.preflight().checks["imports"]["status"] == "passed"


def test_the_exact_mark_and_the_fixture(suite):
    suite.machine()
    suite.install(torch=True)
    suite.write("\n".join(blocks("docs/options.md")))
    outcome = suite.preflight()
    assert outcome.tests == {"test_training": "skipped", "test_on_ampere": "passed"}
    assert "needs 2 devices, 1 visible" in outcome.reason("test_training")


@pytest.mark.parametrize("line", blocks("docs/records.md", "console")[0].splitlines())
def test_the_commands_for_logs(suite, line):
    suite.write(OUT_OF_MEMORY, "ci.log")
    python = shlex.quote(suite.python)
    functions = f'gh() {{ cat ci.log; }}; gpuenv() {{ {python} -m pytest_gpuenv "$@"; }}'
    outcome = suite.execute(["sh", "-c", f"{functions}; {line.removeprefix('$ ')}"])
    assert (outcome.code, "out-of-memory" in outcome.output) == (0, True)


def test_explaining_from_python(suite):
    code = f"text = {OUT_OF_MEMORY!r}\n{blocks('docs/records.md', 'python')[0]}"
    outcome = suite.execute([suite.python, "-c", code])
    assert (outcome.code, outcome.output.split()[0]) == (0, "out-of-memory")


def test_a_record_and_a_condition(suite):
    record, conditional = blocks("docs/records.md", "toml")
    suite.write("def test_it(): raise OSError('GPU lease 7 expired')")
    suite.write(record, "gpu-records/lease.toml")
    assert "Ask for a longer lease" in suite.run("--gpu-records=gpu-records").details("test_it")
    suite.write(record.partition("workarounds")[0] + conditional, "gpu-records/lease.toml")
    assert "Use fewer data-loader" in suite.run("--gpu-records=gpu-records").details("test_it")


def test_a_check_of_ones_own(suite):
    suite.machine()
    (suite.packages / "jax.py").touch()
    suite.write(blocks("docs/writing-checks.md")[0], "jax_check.py")
    suite.write("@pytest.mark.gpuenv('jax')\ndef test_it(): pass")
    assert suite.preflight("-p", "jax_check").checks["jax"]["reason"] == "JAX works"
