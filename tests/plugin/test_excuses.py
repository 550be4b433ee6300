"""What ``try`` xfails, and which collection errors are skipped. tests/triage has the rule."""

import shutil
import site
import venv
from pathlib import Path

import pytest

from tests.triage import shapes

TRY = "--gpu-policy=try"
RAISE = "raise RuntimeError('Found no NVIDIA driver on your system.')"
EACH_SHAPE = """
@pytest.mark.parametrize("shape", SHAPES)
def test_it(shape): globals()[shape]()
"""


def site_packages(suite):
    """Give the suite an environment of its own, as tox would, and return where it installs."""
    folder = suite.folder.parent / "environment"
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    lines = [f"import site; site.addsitedir({each!r})" for each in site.getsitepackages()]
    (packages / "ours.pth").write_text("\n".join(lines))
    suite.python = str(folder / "bin/python")
    return packages


@pytest.mark.parametrize("home", ["test", "beside", "site-packages"])
def test_every_shape_wherever_the_code_lives(suite, home):
    if home == "test":
        suite.write(Path(shapes.__file__).read_text() + EACH_SHAPE)
    else:
        shutil.copy(shapes.__file__, suite.folder if home == "beside" else site_packages(suite))
        suite.write("from shapes import *" + EACH_SHAPE)
    outcome = suite.preflight(TRY)
    assert outcome.tests == {
        f"test_it[{shape}]": "failed" if shape.startswith("red_") else "xfailed"
        for shape in shapes.SHAPES
    }
    assert not any(failure["measured"] for failure in outcome.failures.values())
    blamed = {name for name, each in outcome.failures.items() if each["blame"] == "environment"}
    assert not {name for name in blamed if "finally" in name or "quotes" in name} - {
        "test_it[red_child_that_quotes]",
        "test_it[red_child_with_a_finally]",
        "test_it[red_conversion_that_quotes]",
    }


def test_an_assertion_that_a_child_was_not_killed(suite):
    suite.write("""
        import subprocess, sys
        def test_it():
            code = "import os; os.write(2, b'Found no NVIDIA driver on your system.'); os.abort()"
            done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    """)
    assert "Not xfailed: the child process was killed" in suite.preflight(TRY).details("test_it")


def test_a_test_that_stays_red_is_told_why(suite):
    suite.write(f"""
        @pytest.mark.parametrize("n", range(2))
        def test_cleans_up(n):
            try: 1 / 0
            finally: {RAISE}
        @pytest.mark.gpu
        def test_marked(): raise OSError("no data")
        def test_plain(): raise OSError("no data")
    """)
    outcome = suite.preflight(TRY)
    for name in ("test_cleans_up[0]", "test_cleans_up[1]"):
        assert "Not xfailed: the test also failed with ZeroDivisionError" in outcome.details(name)
    assert "Not xfailed: its OSError is not the measured fault" in outcome.details("test_marked")
    assert "gpuenv" not in outcome.details("test_plain")
    assert "Not xfailed" not in suite.preflight().output


@pytest.mark.parametrize("style", ["long", "short", "native"])
def test_a_soft_assertion_is_not_lost_behind_the_fault(suite, style):
    suite.write(f"""
        import unittest
        from pytest_check import check
        def test_soft():
            check.equal(1, 2)
            {RAISE}
        def test_sound():
            check.equal(1, 1)
            {RAISE}
        class TestUnit(unittest.TestCase):
            def test_unit(self):
                check.equal(1, 2)
                {RAISE}
    """)
    outcome = suite.preflight(TRY, f"--tb={style}", "-p", "pytest_check.plugin")
    assert outcome.tests == {"test_soft": "failed", "test_sound": "xfailed", "test_unit": "failed"}


def test_a_unittest_clean_up_with_a_bug_is_not_lost_behind_the_fault(suite):
    suite.write(f"""
        import unittest
        def gpu(): {RAISE}
        class TestIt(unittest.TestCase):
            def tearDown(self): gpu()
            def test_sound(self): gpu()
            def test_clean_up(self):
                self.addCleanup(lambda: 1 / 0)
                gpu()
    """)
    outcome = suite.preflight(TRY)
    assert (outcome.code, list(outcome.failures)) == (1, ["test_clean_up"])
    assert "also failed with ZeroDivisionError" in outcome.details("test_clean_up")


LIBRARY = "import torch\nDEVICE = torch.cuda.init()"
MARKED = "@pytest.mark.{}\ndef test_it(): pass"


@pytest.mark.parametrize(
    ("module", "ini", "code"),
    [
        ("import library", "", 2),
        ("library = pytest.importorskip('library')", "", 2),
        ("import library\n" + MARKED.format("slow"), "", 2),
        ("import library\npytestmark = [pytest.mark.ours]", "gpu_markers = ours: torch", 0),
        ("import library", "gpu_paths = test_it.py: torch", 0),
        (LIBRARY, "", 0),
        ("import torch\ntry: 1 / 0\nfinally: torch.cuda.init()", "", 2),
        ("import torch\ntry: torch.cached\nexcept AttributeError: torch.cuda.init()", "", 0),
    ],
)
def test_a_module_is_skipped_only_if_it_asks_for_a_gpu_itself(suite, module, ini, code):
    suite.install(torch=True)
    suite.write(LIBRARY, "library.py")
    suite.write(module)
    suite.ini(ini)
    outcome = suite.preflight()
    assert (outcome.code, len(outcome.report["gated"])) == (code, int(code == 0))


def test_a_folders_conftest_that_imports_such_code_is_an_error(suite):
    suite.install(torch=True)
    (suite.packages / "library.py").write_text(LIBRARY)
    suite.write("import library", "unit/conftest.py")
    suite.write("def test_it(): pass", "unit/test_it.py")
    assert suite.preflight().code == 2


@pytest.mark.parametrize(
    ("mark", "body", "code"),
    [
        ("gpuenv('device')", "import library", 1),
        ("gpu", "import cupy", 69),
    ],
)
def test_a_missing_framework_is_the_machines_only_if_it_was_asked_for(suite, mark, body, code):
    suite.machine()
    suite.write("import cupy", "library.py")
    suite.write(f"@pytest.mark.{mark}\ndef test_it(): {body}")
    assert suite.run("--gpu-require=device").code == code
    assert suite.preflight(TRY).code == (0 if code == 69 else 1)


def test_a_root_conftest_whose_library_lost_its_optional_import_is_not_the_machines(suite):
    suite.machine()
    suite.write("import cupy", "library.py")
    suite.write("import library", "conftest.py")
    assert suite.run("--gpu-require=device").code == 4


HIDE = "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = {!r}\ndef test_cpu(): pass"
WORK = "import simcuda\n@pytest.mark.gpu\ndef test_gpu(): simcuda.work()"


@pytest.mark.parametrize(
    ("culprit", "options"),
    [
        ("test_a.py", ["--gpu-preflight"]),
        ("test_z.py", ["--gpu-require=device", "-n1"]),
        ("test_a.py", ["--gpu-preflight", TRY]),
        ("cpu/conftest.py", ["--gpu-preflight"]),
        ("cpu/conftest.py", ["--gpu-require=device", "cpu", "test_it.py"]),
    ],
)
def test_a_module_that_hides_the_gpu_from_others_is_a_bug(suite, culprit, options):
    suite.machine()
    suite.write(HIDE.format(""), culprit)
    suite.write(WORK)
    outcome = suite.run(*options, plugins=["xdist"])
    assert (outcome.code, outcome.report["verdict"]) == (1, "ok")
    assert outcome.failures["test_gpu"]["blame"] == "code"
    assert f"Importing {culprit} set CUDA_VISIBLE_DEVICES=''" in outcome.details("test_gpu")


def test_nor_is_the_machine_blamed_where_the_other_tests_have_no_mark_yet(suite):
    suite.machine()
    suite.write(HIDE.format(""), "test_a.py")
    suite.write("""
        import simcuda
        @pytest.fixture
        def late(request): request.applymarker(pytest.mark.gpu)
        def test_late(late): simcuda.work()
        def test_unmarked(): simcuda.work()
    """)
    outcome = suite.preflight()
    assert [failure["blame"] for failure in outcome.failures.values()] == ["code", "code"]


def test_nor_is_a_later_module_skipped_for_it(suite):
    suite.machine()
    suite.write(HIDE.format(""), "test_a.py")
    suite.write("import simcuda; simcuda.work()")
    assert suite.preflight().code == 2


def test_a_module_that_leaves_too_few_gpus_for_others_is_a_bug(suite):
    suite.machine(devices=2)
    suite.write(HIDE.format("0"), "test_a.py")
    suite.write("import simcuda\n@pytest.mark.multi_gpu\ndef test_gpu(): simcuda.context(1)")
    assert "Importing test_a.py set" in suite.preflight().details("test_gpu")


def test_a_module_that_chooses_the_sound_gpu_is_followed(suite):
    suite.machine(devices=2, wrong_result=True, only_device=0)
    suite.write(HIDE.format("1"), "test_a.py")
    suite.write(WORK)
    outcome = suite.preflight()
    assert (outcome.tests["test_gpu"], outcome.report["notices"]) == ("passed", [])


def test_a_module_is_not_blamed_where_there_is_no_gpu_anyway(suite):
    suite.write(HIDE.format(""), "test_a.py")
    suite.write(WORK.removeprefix("import simcuda"))
    outcome = suite.preflight()
    assert (outcome.tests["test_gpu"], outcome.report["notices"]) == ("skipped", [])
