"""The checks that use a device, on the simulator and the stand-in frameworks."""

import pytest

from pytest_gpuenv.checks import CheckFailed
from pytest_gpuenv.cuda import reference
from pytest_gpuenv.cuda.findings.fit import gpu_fit
from tests.simulator import NEIGHBOUR_PID


def test_a_healthy_gpu_passes_every_check(check):
    report = check(torch=True, cupy=True, name="NVIDIA H100", capability="9.0", memory_mib=81100)
    assert (report.verdict, report.findings) == ("ok", {})
    assert {r.status for r in (report.device, report.torch, report.cudnn, report.cupy)} == {
        "passed"
    }
    assert report.device.reason == "NVIDIA H100, 79.2 GiB, sm_90"
    assert report.device.facts["total"] == 81100 << 20
    assert "sm_90" in report.torch.facts["arch_list"]
    assert report.cudnn.facts["version"] == "9.24.0"


@pytest.mark.parametrize(("required", "used"), [("device", 1), ("devices=9", 3)])
def test_only_the_devices_needed_get_a_context(check, simulator, required, used):
    report = check("--require", required, devices=3)
    assert report.device.facts["working"] == used
    assert [name for _, name in simulator.calls()].count("cuDevicePrimaryCtxRetain") == used


@pytest.mark.parametrize(
    ("scenario", "cause", "reason"),
    [
        ({"wrong_result": True}, "wrong-result", "a kernel on GPU 0 gave"),
        ({"fail": "cuCtxSynchronize:214"}, "hardware-fault", "ECC_UNCORRECTABLE (214) on GPU 0"),
        ({"fail": "cuDevicePrimaryCtxRetain:101", "exclusive": True}, "device-busy", "exclusive"),
    ],
)
def test_a_faulty_device(check, scenario, cause, reason):
    report = check(**scenario)
    assert (report.device.status, report.device.cause) == ("failed", cause)
    assert reason in report.device.reason


def test_a_fault_on_a_later_device_leaves_the_first_usable(check):
    report = check("--require", "devices=3", devices=3, wrong_result=True, only_device=1)
    facts = report.device.facts
    assert (report.device.status, facts["working"]) == ("passed", 1)
    assert facts["fault"]["cause"] == "wrong-result"
    assert "GPU 1" in facts["fault"]["reason"]


def test_ptx_turned_off_is_not_a_fault(check):
    report = check(fail="cuModuleLoadData:223")
    assert (report.device.status, report.verdict) == ("inconclusive", "ok")


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [({"exclusive": True}, "device-busy"), ({"context_mib": 500}, "out-of-memory")],
)
def test_a_taken_gpu_is_found_by_uuid_and_its_holder_named(check, scenario, cause):
    report = check(devices=2, nvml_order=[1, 0], neighbour_mib=16284, only_device=0, **scenario)
    finding = report.findings["device"]
    assert (finding.cause, finding.blame) == (cause, "resources")
    assert finding.evidence == [
        "GPU 0 has 100 MiB of 16.0 GiB free.",
        f"pid {NEIGHBOUR_PID} holds 15.9 GiB.",
    ]


def test_wrong_numbers_from_frameworks(check):
    report = check(torch={"wrong_result": "conv"}, cupy={"wrong_result": "raw"})
    assert report.torch.status == "passed"
    assert report.cudnn.cause == report.cupy.cause == "wrong-result"


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 2.5, 1])
def test_a_value_must_round_to_its_answer(value):
    reference.compare("a sum", [2.4], [2])
    with pytest.raises(CheckFailed, match="at element 0, where 2 is right"):
        reference.compare("a sum", [value], [2])


def test_no_sum_can_leave_fp16s_exact_integers():
    largest = max(map(abs, reference.sample([10_000], seed=0)))
    items, _, rows, columns = reference.OUTPUT_SHAPE
    planes, channels, height, width = reference.FILTER_SHAPE
    terms = max(reference.SIDE, max(planes, channels) * height * width, items * rows * columns)
    assert terms * largest**2 <= 2048


def test_rocm_builds_pass_without_an_nvidia_gpu(check):
    report = check(torch="rocm", cupy="rocm", devices=0, driver_cuda=11000)
    assert report.torch.status == report.cudnn.status == report.cupy.status == "passed"
    assert report.cudnn.reason.startswith("MIOpen")
    assert "version" not in report.cudnn.facts


def test_a_driver_too_old_is_reported_beside_no_device(check):
    report = check(torch=True, cupy=True, devices=0, driver_cuda=12090)
    assert report.findings["driver"].cause == "no-device"
    assert report.findings["torch"].cause == report.findings["cupy"].cause == "driver-too-old"
    assert report.findings["torch"].reason == (
        "torch 2.14.1+cu130 is built for CUDA 13.0, but the driver supports only CUDA 12.9"
    )
    assert "580 or later" in report.findings["torch"].fixes[0]["text"]


def test_an_older_minor_version_is_not_too_old(check):
    report = check(torch={"cuda": "12.8"}, devices=0, driver_cuda=12000)
    assert "torch" not in report.findings


def test_a_gpu_that_the_build_has_no_code_for(check):
    torch = {"arch_list": "sm_80 sm_90", "fail": "elementwise:CUDA error: unknown error"}
    report = check(torch=torch, capability="12.0", name="RTX 5090")
    assert report.torch.cause == "no-kernel-image"
    assert report.torch.reason == "torch 2.14.1+cu130 has no code for RTX 5090 (sm_120)"


def test_a_pass_outweighs_the_tables(check):
    report = check(torch={"arch_list": "sm_50"}, capability="12.0", driver_cuda=12000)
    assert (report.torch.status, "torch" in report.findings) == ("passed", False)


@pytest.mark.parametrize(
    ("built", "capability", "fit"),
    [
        ("sm_80 sm_86", "8.9", "fits"),
        ("sm_86", "8.0", "too-old"),
        ("sm_80 sm_90", "10.0", "too-new"),
        ("sm_80 compute_80", "12.0", "fits"),
        ("sm_75 compute_120", "6.1", "too-old"),
        ("sm_50 sm_75", "6.1", "left-out"),
        ("sm_90a compute_90a", "9.0", "fits"),
        ("sm_90a compute_90a", "10.0", "too-new"),
        ("sm_100a", "10.3", "too-new"),
        ("sm_100f", "10.3", "fits"),
        ("compute_100f", "12.0", "too-new"),
        ("sm_101", "11.0", "fits"),
        ("gfx90a gfx942", "9.4", "fits"),
        ("", "9.0", "fits"),
    ],
)
def test_gpu_fit(built, capability, fit):
    assert gpu_fit(built.split(), capability) == fit


@pytest.mark.parametrize(
    ("built", "cuda", "capability", "fit"),
    [
        ("sm_80 sm_90", "12.6", "8.7", "left-out"),
        ("sm_80 sm_90", "13.0", "8.7", "left-out"),
        ("sm_80 sm_90", "13.2", "8.7", "fits"),
        ("sm_80 sm_90", None, "8.7", "fits"),
        ("sm_80 compute_80", "12.6", "8.7", "fits"),
        ("sm_87", "12.6", "8.7", "fits"),
        ("sm_87", "13.2", "8.9", "left-out"),
        ("sm_70 sm_75", "11.4", "7.2", "left-out"),
        ("sm_100 sm_120", "13.0", "11.0", "left-out"),
        ("sm_80 sm_90", "12.6", "11.0", "too-new"),
        ("sm_75 sm_80", "13.0", "5.3", "too-old"),
    ],
)
def test_jetson_fit(built, cuda, capability, fit):
    assert gpu_fit(built.split(), capability, cuda) == fit


def test_orin_is_told_to_get_its_own_code_and_no_older_cuda(check):
    torch = {"arch_list": "sm_80 sm_90", "fail": "elementwise:CUDA error: unknown error"}
    finding = check(torch=torch, capability="8.7").findings["torch"]
    assert finding.cause == "no-kernel-image"
    assert finding.fixes[0]["text"] == "Install a build of torch that has sm_87."
