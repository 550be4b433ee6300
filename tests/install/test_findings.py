"""``gpuenv check`` on a miniature install that the real loader loads."""

import json
import shlex
import shutil
import sys

import pytest

from tests.install.miniature import compile_cudnn, compile_library, register
from tests.plugin.suite import Suite

STUB = "int cuInit() { return 34; } int cuDriverGetVersion() { return 34; }"


def words(finding):
    return shlex.split(finding["fixes"][0]["command"])


def test_sound_install_says_what_was_loaded_and_clears_the_rest(mini):
    toolkit = mini.root / "toolkit"
    shutil.copytree(mini.root / "old/cudnn", toolkit / "lib64")
    text = mini.text(CUDA_HOME=toolkit, CUDA_PATH="/no/where")
    assert "found by the RUNPATH of libtorch_cuda.so: libnccl.so.2 (wheel nvidia-nccl-cu12" in text
    assert f"cuDNN 9.5.0 is {mini.library('libcudnn.so.9')} (wheel nvidia-cudnn-cu12 9.5.0" in text
    assert f"not loaded: {toolkit}/lib64/libcudnn.so.9 (CUDA_HOME)" in text
    assert f"nothing is loaded from the CUDA toolkit in {toolkit} (CUDA_HOME)" in text
    assert "CUDA_PATH is /no/where, which does not exist" in text
    assert "No GPU fault found" in text


def test_a_sound_installs_libraries_are_listed_only_on_request(mini):
    assert "libnccl.so.2" not in mini.run().stdout
    assert "libnccl.so.2" in mini.run("--json").stdout


@pytest.mark.parametrize("variable", ["LD_PRELOAD", "LD_LIBRARY_PATH"])
def test_newer_cudnn_from_a_variable_is_harmless(mini, variable):
    new = mini.root / "new/cudnn/libcudnn.so.9"
    text = mini.text(**{variable: new if variable == "LD_PRELOAD" else new.parent})
    assert f"cuDNN 9.10.0 is {new} (no known package; found by {variable})" in text
    assert "No GPU fault found" in text


def test_library_path_beats_a_runpath_and_only_its_entry_is_dropped(mini):
    old = mini.root / "old/cudnn"
    (finding,) = mini.findings(LD_LIBRARY_PATH=f"/keep me:{old}")
    assert finding["reason"] == (
        "torch 2.5.0 needs cuDNN 9.5 or a later 9.x, "
        f"but LD_LIBRARY_PATH loads 9.1.0 from {old}/libcudnn.so.9"
    )
    assert finding["fixes"][0]["verified"]
    assert words(finding) == ["export", "LD_LIBRARY_PATH=/keep me"]


def test_torchs_own_waiver_is_honoured(mini):
    old = mini.root / "old/cudnn"
    assert mini.findings(LD_LIBRARY_PATH=old, PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK=1) == []


def test_empty_file_on_the_library_path(mini, tmp_path):
    (tmp_path / "libnccl.so.2").touch()
    (finding,) = mini.findings(LD_LIBRARY_PATH=tmp_path)
    assert finding["reason"] == f"{tmp_path}/libnccl.so.2 is empty, and LD_LIBRARY_PATH leads to it"
    assert finding["fixes"][0]["verified"]


def test_library_that_kills_the_probe(mini):
    path = mini.library("libnccl.so.2")
    path.write_bytes(path.read_bytes()[:5000])
    (finding,) = mini.findings()
    assert finding["reason"].startswith(f"{path} of nvidia-nccl-cu12 2.20 is cut short (5,000 of")
    pip = [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps"]
    assert words(finding) == [*pip, "nvidia-nccl-cu12==2.20"]


def test_two_faults_are_two_findings(mini):
    mini.library("libnccl.so.2").unlink()
    mini.library("libcudnn_heuristic.so.9").write_text("<html>")
    assert {(f["cause"], f["reason"].split(" is ")[1]) for f in mini.findings()} == {
        ("library-not-found", "missing"),
        ("cudnn-sublibrary", "not an ELF library"),
    }


def test_broken_pin_that_lacks_a_symbol(mini):
    path = shutil.copy(mini.root / "old/nccl/libnccl.so.2", mini.library("libnccl.so.2"))
    mini.forget("nvidia-nccl-cu12")
    register(mini.site, "nvidia-nccl-cu12", "2.10", [path])
    (finding,) = mini.findings()
    assert finding["reason"] == (
        "libtorch_cuda.so needs ncclSplit from libnccl.so.2, "
        "but nvidia-nccl-cu12 2.10 is installed in place of nvidia-nccl-cu12==2.20"
    )


def test_broken_pin_that_loads_is_only_a_remark(mini):
    mini.forget("nvidia-nccl-cu12")
    register(mini.site, "nvidia-nccl-cu12", "2.21", [mini.library("libnccl.so.2")])
    text = mini.text()
    assert "nvidia-nccl-cu12 2.21 is not the nvidia-nccl-cu12==2.20 that torch 2.5.0 asks" in text
    assert "No GPU fault found" in text


@pytest.mark.parametrize("rival_came_last", [True, False])
def test_shared_files_matter_only_if_the_wrong_package_won(mini, rival_came_last):
    path = mini.library("libnccl.so.2")
    own = path.read_bytes()
    shutil.copy(mini.root / "old/nccl/libnccl.so.2", path)
    register(mini.site, "nvidia-nccl-cu11", "2.10", [path], installer="uv")
    if not rival_came_last:
        path.write_bytes(own)
        assert mini.findings() == []
        return
    (finding,) = mini.findings()
    assert finding["cause"] == "conflicting-packages"
    uv = ["--python", sys.executable]
    assert words(finding) == [
        *("uv", "pip", "uninstall", *uv, "nvidia-nccl-cu11", "nvidia-nccl-cu12", "&&"),
        *("uv", "pip", "install", *uv, "nvidia-nccl-cu12==2.20"),
    ]


def test_conda_package_gets_a_conda_command(mini):
    path = mini.library("libnccl.so.2")
    mini.forget("nvidia-nccl-cu12")
    (mini.root / "conda-meta").mkdir()
    files = {"files": [str(path.relative_to(mini.root))]}
    (mini.root / "conda-meta/nccl-2.20.5-h3a_0.json").write_text(json.dumps(files))
    path.unlink()
    (finding,) = mini.findings()
    conda = ["conda", "install", "--prefix", str(mini.root), "--force-reinstall"]
    assert words(finding) == [*conda, "nccl=2.20.5=h3a_0"]


def test_dependency_of_a_cudnn_part(mini, tmp_path):
    zlib = compile_library(tmp_path / "libzip9.so.1", "")
    compile_library(mini.library("libcudnn_heuristic.so.9"), "", zlib)
    mini.forget("nvidia-cudnn-cu12")
    (finding,) = mini.findings()
    assert finding["cause"] == "library-not-found"
    assert "libzip9.so.1, needed by libcudnn_heuristic.so.9, is missing" in finding["evidence"]


def test_python_error_in_the_import_is_not_put_on_a_library(mini):
    (mini.site / "torch/__init__.py").write_text("import lost_dependency")
    (finding,) = mini.findings()
    assert finding["cause"] == "import-failed"
    assert "lost_dependency" in finding["reason"]


def test_rocm_build_passes(mini):
    (mini.site / "torch/version.py").write_text("__version__ = '2.5.0'\ncuda = None\nhip = '6.2'\n")
    text = mini.text()
    assert "torch 2.5.0, ROCm 6.2" in text
    assert "No GPU fault found" in text


@pytest.mark.parametrize("target", ["nowhere", "old/nccl/libnccl.so.2"])
def test_wrong_cudnn_path_without_torch(mini, target):
    shutil.rmtree(mini.site / "torch")
    mini.forget("torch")
    (finding,) = mini.findings(CUDNN_PATH=mini.root / target)
    assert finding["reason"].startswith("CUDNN_PATH")
    assert str(mini.root / target) in finding["reason"]
    assert (words(finding), finding["fixes"][0]["verified"]) == (["unset", "CUDNN_PATH"], True)


def test_cudnn_path_chooses_the_cudnn_without_torch(mini):
    shutil.rmtree(mini.site / "torch")
    assert "cuDNN 9.10.0" in mini.text(CUDNN_PATH=mini.root / "new/cudnn")


def test_two_culprits_in_one_variable_get_one_command(mini):
    cudnn, nccl = mini.root / "old/cudnn", mini.root / "old/nccl"
    (cudnn / "libcudnn.so.9").write_bytes(b"")
    (nccl / "libnccl.so.2").write_bytes(b"")
    findings = mini.findings(LD_LIBRARY_PATH=f"{cudnn}:/kept:{nccl}")
    assert len(findings) == 2
    for finding in findings:
        assert words(finding) == ["export", "LD_LIBRARY_PATH=/kept"]
        assert finding["fixes"][0]["verified"]


def test_old_wheel_behind_an_old_preload(mini):
    folder = mini.library("libcudnn.so.9").parent
    shutil.copytree(mini.root / "old/cudnn", folder, dirs_exist_ok=True)
    mini.forget("nvidia-cudnn-cu12")
    register(mini.site, "nvidia-cudnn-cu12", "9.1.0", list(folder.iterdir()))
    (finding,) = mini.findings(LD_PRELOAD=mini.root / "old/cudnn/libcudnn.so.9")
    unset, install = finding["fixes"]
    assert (unset["command"], unset["verified"]) == ("unset LD_PRELOAD", False)
    assert install["command"].endswith("install nvidia-cudnn-cu12==9.5.0")


def test_lost_folder_reinstalls_every_package_in_it(mini):
    lazy = compile_library(mini.site / "nvidia/nvjitlink/lib/libnvJitLink.so.12", "")
    register(mini.site, "nvidia-nvjitlink-cu12", "12.4", [lazy])
    shutil.rmtree(mini.site / "nvidia")
    (finding,) = mini.findings()
    assert {"nvidia-nccl-cu12==2.20", "nvidia-nvjitlink-cu12==12.4"} <= set(words(finding))


def require(mini, requirement):
    with (mini.site / "torch-2.5.0.dist-info/METADATA").open("a") as metadata:
        metadata.write(f"\nRequires-Dist: {requirement}")


def test_pins_that_load_later_are_installed_with_the_missing_one(mini):
    require(mini, "nvidia-cuda-nvrtc-cu12==12.4")
    mini.library("libnccl.so.2").unlink()
    mini.forget("nvidia-nccl-cu12")
    (finding,) = mini.findings()
    assert words(finding)[-2:] == ["nvidia-nccl-cu12==2.20", "nvidia-cuda-nvrtc-cu12==12.4"]


def test_missing_python_dependency(mini):
    require(mini, "Tiny-Helper>=2")
    (mini.site / "torch/__init__.py").write_text("import tiny_helper")
    (finding,) = mini.findings()
    assert "torch 2.5.0 needs Tiny-Helper>=2" in finding["reason"]
    assert words(finding)[-2:] == ["install", "Tiny-Helper>=2"]


def test_package_whose_files_went_with_another(mini):
    core = compile_library(mini.site / "cupy/core.so", "")
    register(mini.site, "cupy-cuda12x", "13.6.0", [core])
    assert not mini.findings()  # An editable build leaves no __init__.py there either.
    shutil.rmtree(core.parent)
    (mini.site / "cupy-12.0.dist-info").mkdir()
    (finding,) = mini.findings()
    assert finding["reason"] == "cupy-cuda12x 13.6.0 is listed as installed, but its files are gone"
    assert words(finding)[-3:] == ["--force-reinstall", "--no-deps", "cupy-cuda12x==13.6.0"]


def test_libraries_are_listed_under_their_folder(mini):
    extra = compile_library(mini.site / "nvidia/nccl/lib/libcufft.so.11", "")
    register(mini.site, "nvidia-cufft-cu12", "11", [extra])
    with (mini.site / "torch/__init__.py").open("a") as source:
        source.write(f"ctypes.CDLL({str(extra)!r})")
    assert "\n      libnccl.so.2 (wheel" in mini.run("-v").stdout


def test_library_of_another_torch(mini, tmp_path):
    other = compile_library(tmp_path / "libtorch/libtorch_cuda.so", "")
    source = "void run(); void start(void) { run(); }"
    own = mini.library("libtorch_cuda.so")
    compile_library(mini.library("_C.abi3.so"), source, own, search="$ORIGIN/lib", tag="RUNPATH")
    (finding,) = mini.findings(LD_LIBRARY_PATH=other.parent)
    assert finding["reason"] == f"_C.abi3.so needs run, but LD_LIBRARY_PATH loads {other}"
    assert (words(finding), finding["fixes"][0]["verified"]) == (["unset", "LD_LIBRARY_PATH"], True)


def test_one_command_mends_the_driver_and_the_install(mini, simulator, tmp_path):
    stub = compile_library(tmp_path / "stubs/libcuda.so.1", STUB)
    sound = simulator.env()
    search = f"{stub.parent}:{mini.root / 'old/cudnn'}:{simulator.libraries}"
    variables = {**sound, "LD_LIBRARY_PATH": search, "PYTHONPATH": mini.site}
    findings = json.loads(mini.run("--json", device=True, **variables).stdout)["findings"]
    assert [finding["cause"] for finding in findings][:2] == [
        "stub-driver",
        "cudnn-version-mismatch",
    ]
    for finding in findings[:2]:
        assert words(finding) == ["export", f"LD_LIBRARY_PATH={simulator.libraries}"]
        assert finding["fixes"][0]["verified"]


@pytest.mark.parametrize("also_in_ini", [False, True])
def test_dropping_a_pythonpath_entry_is_verified_only_if_that_removes_it(
    mini, tmp_path, also_in_ini
):
    old = tmp_path / "vendored"
    library = compile_cudnn(old / "nvidia/cudnn/lib", 90100)
    register(old, "nvidia-cudnn-cu12", "9.1.0", list(library.parent.iterdir()))
    torch = mini.site / "torch/__init__.py"
    preload = f"import ctypes, sys\nif {str(old)!r} in sys.path: ctypes.CDLL({str(library)!r})\n"
    torch.write_text(preload + torch.read_text())
    suite = Suite(tmp_path)
    suite.env["PYTHONPATH"] = f"{old}:{mini.site}"
    suite.ini(f"pythonpath = {old}" * also_in_ini)
    suite.write("@pytest.mark.gpuenv('cudnn-install')\ndef test_it(): pass")
    [finding] = suite.preflight().report["findings"]
    assert words(finding) == ["export", f"PYTHONPATH={mini.site}"]
    assert finding["fixes"][0]["verified"] != also_in_ini
