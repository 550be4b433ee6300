"""More ways to break a CUDA 13 install, and changes that break nothing."""

import shutil

import pytest

from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import CheckResult
from pytest_gpuenv.preflight.diagnose import root_causes
from tests.real.installs import only_finding, statuses

AARCH64 = b"\xb7\x00"
OPEN_ENGINES = """
import ctypes, torch
cudnn, descriptor = ctypes.CDLL("libcudnn.so.9"), ctypes.c_void_p()
cudnn.cudnnBackendCreateDescriptor(0, ctypes.byref(descriptor))
cudnn.cudnnBackendFinalize(descriptor)
"""


def delete(copy, path):
    path.unlink()
    return "is missing"


def empty(copy, path):
    copy.write(path, b"")
    return "is empty"


def cut(copy, path):
    copy.truncate(path, 100_000)
    return "is cut short"


def dangle(copy, path):
    path.unlink()
    path.symlink_to("gone.so")
    return "is a dangling link"


def rebuild_for_arm(copy, path):
    with path.open("rb") as stream:
        start = stream.read(100_000)
    copy.write(path, start[:18] + AARCH64 + start[20:])
    return "another architecture"


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("libcublas.so.13", cut, "library-not-found"),
        ("libcublasLt.so.13", empty, "library-not-found"),
        ("libcufft.so.12", rebuild_for_arm, "library-not-found"),
        ("libcusolver.so.12", delete, "library-not-found"),
        ("libnccl.so.2", dangle, "library-not-found"),
        ("libnvrtc-builtins.so.13.0", delete, "library-not-found"),
        ("libnvrtc-builtins.so.13.0", cut, "library-not-found"),
        ("libtorch_cuda.so", cut, "library-not-found"),
        ("libcudnn_cnn.so.9", empty, "cudnn-sublibrary"),
        ("libcudnn_engines_precompiled.so.9", cut, "cudnn-sublibrary"),
        ("libcudnn_engines_tensor_ir.so.9", delete, "cudnn-sublibrary"),
        ("libcudnn_heuristic.so.9", dangle, "cudnn-sublibrary"),
    ],
)
def test_damaged_file_is_named(copy, name, damage, cause):
    path = copy.library(name)
    state = damage(copy, path)
    report = copy.check("--no-device")
    ((found, reason),) = {(finding["cause"], finding["reason"]) for finding in report["findings"]}
    assert found == cause
    assert reason.startswith(str(path))
    assert state in reason
    assert {check["cause"] for check in report["checks"]} <= {None, cause}


@pytest.mark.parametrize("part", ["graph", "ops", "cnn", "heuristic"])
def test_cudnn_part_of_another_release(copy, lab, drivers, part):
    path = copy.library(f"libcudnn_{part}.so.9")
    copy.replace(path, lab / "old-cudnn/nvidia/cudnn/lib" / path.name)
    # With a driver in reach the check may not call cuDNN's own version checks.
    report = copy.check("--no-device", LD_LIBRARY_PATH=drivers["13.2.0"])
    only_finding(report, "cudnn-sublibrary", path, "different releases")


def test_cuda12_library_under_cuda13s_name(copy, lab):
    path = copy.library("libcusparse.so.12")
    copy.replace(path, lab / "cuda12-stack/nvidia/cusparse/lib" / path.name)
    findings = copy.check("--no-device")["findings"]
    ((cause, reason),) = {(finding["cause"], finding["reason"]) for finding in findings}
    assert cause == "library-version-mismatch"
    assert f"{path}, which is not the file that nvidia-cusparse" in reason


def test_engines_on_the_library_path_are_blamed_once_a_convolution_fails(sound, lab):
    old = lab / "old-cudnn/nvidia/cudnn/lib"
    # Finalising a descriptor makes cuDNN open its engines, which needs no device.
    assert "Unable to load" not in sound.run("-c", OPEN_ENGINES).stderr
    assert "Unable to load" in sound.run("-c", OPEN_ENGINES, LD_LIBRARY_PATH=old).stderr

    checks = sound.check("--no-device", LD_LIBRARY_PATH=old)["checks"]
    results = {check["id"]: CheckResult.from_data(check) for check in checks}
    machine = Machine(results, {}, {"LD_LIBRARY_PATH": str(old)}, (), str(sound.python))
    results["cudnn"] = CheckResult("cudnn", "failed", cause="out-of-memory")
    assert root_causes(machine) == []
    results["cudnn"] = CheckResult("cudnn", "failed", cause="cudnn-no-engine")
    (finding,) = root_causes(machine)
    assert (finding.check, finding.cause) == ("cudnn", "cudnn-sublibrary")
    assert str(old) in finding.reason
    assert finding.fixes[0].environment == {"LD_LIBRARY_PATH": None}


def test_cut_extension_module_of_cupy(copy):
    path = next(copy.site.glob("cupy/_core/_kernel.*so"))
    cut(copy, path)
    only_finding(copy.check("--no-device"), "library-not-found", path, "cupy-cuda13x")


def test_cudnn_folder_replaced_by_hand(copy, lab):
    shutil.rmtree(copy.site / "nvidia/cudnn")
    (copy.site / "nvidia/cudnn").symlink_to(lab / "old-cudnn/nvidia/cudnn")
    only_finding(copy.check("--no-device"), "cudnn-version-mismatch", "9.12.0", "9.24")


def test_cudnn_files_replaced_by_hand(copy, lab):
    shutil.rmtree(copy.site / "nvidia/cudnn")
    copy.overlay(lab / "old-cudnn")
    shutil.rmtree(copy.site / "nvidia_cudnn_cu13-9.12.0.46.dist-info")
    finding = only_finding(copy.check("--no-device"), "cudnn-version-mismatch", "9.12.0", "9.24")
    assert finding["fixes"][0]["text"] == "Reinstall nvidia-cudnn-cu13 9.24.0.43."


def test_moved_library_has_a_verified_fix(copy):
    folder = copy.python.parents[1] / "moved libs"
    folder.mkdir()
    copy.library("libcusparse.so.12").rename(folder / "libcusparse.so.12")
    fix = only_finding(copy.check("--no-device"), "library-not-found", folder)["fixes"][0]
    assert (fix["verified"], fix["command"]) == (True, f"export LD_LIBRARY_PATH='{folder}'")


def test_lost_solver_gates_nothing_where_there_is_a_driver(copy, drivers):
    path = copy.library("libcusolver.so.12")
    path.unlink()
    report = copy.check("--no-device", LD_LIBRARY_PATH=drivers["13.2.0"])
    only_finding(report, "library-not-found", path)
    assert statuses(report)["torch-install"] == "passed"


def test_uninstalled_wheels_are_named_with_their_pins(copy):
    copy.uninstall("nvidia_nccl_cu13", "nvidia_cufft")
    pins = ("nvidia-nccl-cu13==2.30.7", "nvidia-cufft==12.0.0.61")
    only_finding(copy.check("--no-device"), "library-not-found", *pins)


def test_cuda12_cudnn_over_cuda13s(copy, lab):
    copy.overlay(lab / "cudnn9-cu12")
    report = copy.check("--no-device")
    only_finding(report, "conflicting-packages", "nvidia-cudnn-cu12 9.24.0.43 has written over")


def test_cuda12_cudnn_instead_of_cuda13s(copy, lab):
    copy.uninstall("nvidia_cudnn_cu13")
    copy.overlay(lab / "cudnn9-cu12")
    only_finding(copy.check("--no-device"), "cudnn-version-mismatch", "CUDA 12", "cudnn-cu12")


def test_cupy_for_another_cuda_major(copy, lab):
    copy.uninstall("cupy_cuda13x")
    copy.overlay(lab / "cupy-cuda12x")
    report = copy.check("--no-device")
    finding = only_finding(report, "library-version-mismatch", "cupy-cuda12x", "CUDA 13")
    assert finding["fixes"][0]["command"].endswith(" cupy-cuda13x")


def test_faults_behind_the_first_are_found_too(copy, lab):
    copy.library("libcurand.so.10").unlink()
    copy.swap(lab / "old-nccl")
    copy.swap(lab / "old-cudnn")
    findings = copy.check("--no-device")["findings"]
    reasons = {finding["cause"]: finding["reason"] for finding in findings}
    assert len(findings) == 3
    assert "libcurand.so.10" in reasons["library-not-found"]
    assert "nvidia-nccl-cu13 2.27.7" in reasons["library-version-mismatch"]
    assert "nvidia-cudnn-cu13 9.12.0.46" in reasons["cudnn-version-mismatch"]


def test_harmless_changes_give_no_finding(copy, lab, tmp_path):
    copy.swap(lab / "old-cublas")
    for unused in ("libcusolverMg.so.12", "libnvrtc.alt.so.13", "libnvblas.so.13"):
        copy.library(unused).unlink()
    copy.overlay(lab / "old-nvjitlink-cu12")
    (tmp_path / "libcublas.so.13").touch()
    nowhere = dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDNN_PATH"), tmp_path / "nowhere")
    report = copy.check("--no-device", LD_LIBRARY_PATH=tmp_path, **nowhere)
    assert (report["findings"], report["exit_code"]) == ([], 0)


def test_cupy_without_its_optional_libraries(copy):
    copy.uninstall("torch", "nvidia_cufft", "nvidia_cusolver")
    report = copy.check("--no-device")
    assert report["findings"] == []
    assert statuses(report)["cupy-install"] == statuses(report)["cudnn-install"] == "passed"


def test_cupy_library_that_its_package_has_lost(copy):
    copy.uninstall("torch")
    path = copy.library("libcurand.so.10")
    path.unlink()
    only_finding(copy.check("--no-device"), "library-not-found", path, "nvidia-curand")


def test_cudnn_8_without_torch(bare, lab):
    bare.overlay(lab / "cudnn8-cu12")
    report = bare.check("--no-device")
    assert [check["reason"] for check in report["checks"] if check["status"] == "passed"] == [
        "cuDNN 8.9.2"
    ]
    part = bare.library("libcudnn_cnn_train.so.8")
    part.unlink()
    only_finding(bare.check("--no-device"), "cudnn-sublibrary", part)


def test_older_cudnn_earlier_on_sys_path(sound, lab):
    report = sound.check("--no-device", PYTHONPATH=lab / "old-cudnn")
    finding = only_finding(report, "cudnn-version-mismatch", lab / "old-cudnn", "sys.path")
    [fix] = finding["fixes"]
    assert (fix["command"], fix["verified"]) == ("unset PYTHONPATH", True)


@pytest.mark.parametrize("options", [(), ("--no-device",)])
def test_cut_driver_is_blamed_for_the_imports_that_it_kills(sound, drivers, tmp_path, options):
    cut = tmp_path / "libcuda.so.1"
    with (drivers["13.2.0"] / cut.name).open("rb") as whole:
        cut.write_bytes(whole.read(3_000_000))
    only_finding(sound.check(*options, LD_LIBRARY_PATH=tmp_path), "no-driver", cut, "cut short")


def test_preloaded_library_of_another_torch(sound, lab):
    other = lab / "cuda12-stack/torch/lib/libc10.so"
    report = sound.check("--no-device", LD_PRELOAD=other)
    finding = only_finding(report, "library-version-mismatch", "LD_PRELOAD", other)
    assert finding["fixes"][0]["verified"]
