"""The ``driver`` and ``nvml`` checks and their findings, on the simulator."""

import os
import subprocess
import sys

import psutil
import pytest

from pytest_gpuenv.cuda import host
from tests.simulator import NEIGHBOUR_PID, uuid

without_gpu = pytest.mark.skipif(host.has_hardware(host.ROOT), reason="this machine has a GPU")


def library_from(source, path, soname="libcuda.so.1"):
    path.parent.mkdir(exist_ok=True)
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run([*command, f"-Wl,-soname,{soname}"], input=source, text=True, check=True)
    return path


def refusing(code, version=None):
    """The source of a libcuda whose cuInit returns ``code``."""
    answer = f"*version = {version}; return 0;" if version else f"return {code};"
    return f"""int cuInit(unsigned flags) {{ return {code}; }}
               int cuDriverGetVersion(int *version) {{ {answer} }}"""


def test_facts_of_a_healthy_machine(check, simulator):
    report = check(
        devices=2,
        nvml_order=[1, 0],
        driver_cuda=12090,
        name=["Big", "Small"],
        capability=["12.0", "7.5"],
        memory_mib=[81920, 4096],
        exclusive=[False, True],
    )
    facts = report.driver.facts
    assert (report.verdict, report.driver.reason) == ("ok", "CUDA 12.9, 2 devices")
    assert (facts["cuda"], facts["code"]) == ("12.9", 0)
    assert facts["library"] == str(simulator.libraries / "libcuda.so.1")
    assert [tuple(device.values()) for device in facts["devices"]] == [
        (0, "Big", uuid(0), "12.0", 80 << 30, False, False),
        (1, "Small", uuid(1), "7.5", 4 << 30, True, False),
    ]
    assert report.nvml.facts["driver_version"] == "580.95.05"
    assert [gpu["uuid"] for gpu in report.nvml.facts["gpus"]] == [uuid(1), uuid(0)]
    assert "driver" not in report.findings


def test_the_driver_tells_of_mps(check):
    assert check(mps=True).driver.facts["devices"][0]["mps"] is True


def test_a_mig_instance_has_nvmls_prefix(check):
    report = check(name="NVIDIA A100-SXM4-40GB MIG 1g.5gb")
    assert report.driver.facts["devices"][0]["uuid"] == uuid(0, "MIG")


@pytest.mark.parametrize(
    ("code", "cause"),
    [(802, "system-not-ready"), (803, "driver-mismatch")],
)
def test_a_failed_cuinit_names_its_cause_and_the_library(check, simulator, code, cause):
    report = check(init=code)
    assert (report.driver.status, report.driver.cause) == ("failed", cause)
    assert (report.driver.facts["cuda"], report.driver.facts["code"]) == ("13.0", code)
    evidence = report.findings["driver"].evidence[0]
    assert str(simulator.libraries) in evidence
    assert "found by LD_LIBRARY_PATH" in evidence


@pytest.mark.parametrize(
    ("code", "advice"),
    [(802, "Fabric Manager"), (805, "Start the MPS daemon"), (807, "Wait"), (809, "Run fewer")],
)
def test_the_advice_fits_the_service_that_refused(check, code, advice):
    assert advice in check(init=code).findings["driver"].fixes[0]["text"]


def test_a_later_device_that_does_not_answer_spares_the_first(check):
    report = check(devices=2, fail="cuDeviceTotalMem:999", only_device=1)
    assert (report.driver.reason, report.device.status) == ("CUDA 13.0, 1 device", "passed")


def test_facts_survive_a_crash(check):
    report = check(segfault="cuInit")
    assert (report.driver.status, report.driver.facts["cuda"]) == ("crashed", "13.0")
    assert "libcuda.so.1" in report.findings["driver"].evidence[0]


@without_gpu
def test_a_driver_without_hardware_is_absent(check):
    report = check(devices=0)
    assert (report.verdict, report.driver.cause) == ("absent", "no-device")
    assert "CUDA_VISIBLE_DEVICES" not in str(report.findings["driver"].fixes)


def test_a_gpu_that_only_nvml_sees_is_broken(check):
    report = check(init=100)
    assert (report.verdict, report.driver.cause) == ("broken", "no-device")


def test_devices_hidden_on_purpose_are_absent(check):
    report = check(environ={"CUDA_VISIBLE_DEVICES": ""})
    assert (report.driver.status, report.driver.cause) == ("absent", "no-device")
    assert report.driver.reason == "CUDA_VISIBLE_DEVICES='' hides every GPU"
    assert "CUDA_VISIBLE_DEVICES" in report.findings["driver"].fixes[0]["text"]


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("2", "selects GPU 2, but the last is GPU 1"),
        ("GPU-1234", "names no GPU of this machine"),
    ],
)
def test_a_wrong_selection_is_broken_and_never_widened(check, value, problem):
    report = check(devices=2, environ={"CUDA_VISIBLE_DEVICES": value})
    assert (report.driver.status, report.driver.cause) == ("failed", "no-device")
    assert report.driver.reason == f"CUDA_VISIBLE_DEVICES={value!r} {problem}"
    assert not any(fix["environment"] for fix in report.findings["driver"].fixes)


@pytest.mark.parametrize("route", ["LD_LIBRARY_PATH", "LD_PRELOAD"])
def test_the_stub_is_named_and_dropping_it_is_verified(check, tmp_path, route):
    stub = library_from(refusing(34), tmp_path / "stubs" / "libcuda.so")
    link = tmp_path / "libcuda.so.1"
    link.symlink_to(stub)
    if route == "LD_PRELOAD":
        report = check(environ={"LD_PRELOAD": str(stub)})
    else:
        report = check(first=link.parent)
    assert (report.verdict, report.driver.cause) == ("broken", "stub-driver")
    assert str(stub) in report.driver.reason
    assert report.findings["driver"].fixes[0]["verified"]


DAMAGE = {
    "is empty": lambda sound: b"",
    "is cut short": lambda sound: sound[:5000],
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_a_damaged_libcuda_is_broken(check, simulator, tmp_path, problem):
    file = tmp_path / "libcuda.so.1"
    file.write_bytes(DAMAGE[problem]((simulator.libraries / file.name).read_bytes()))
    report = check(first=tmp_path)
    assert (report.verdict, report.driver.cause) == ("broken", "no-driver")
    assert report.driver.reason.startswith(f"{file} {problem}")
    assert report.findings["driver"].fixes[0]["verified"]


@without_gpu
def test_a_dangling_libcuda_is_broken(check, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so.550.54")
    report = check(environ={"LD_LIBRARY_PATH": str(tmp_path)})
    assert report.verdict == "broken"
    assert report.driver.reason.endswith("is a dangling link to libcuda.so.550.54")


def test_some_other_library_under_the_drivers_name(check, tmp_path):
    file = library_from("int unrelated;", tmp_path / "libcuda.so.1")
    report = check(first=tmp_path)
    assert report.driver.status == "failed"
    assert report.driver.reason == f"{file} loads, but is not a CUDA driver"


@without_gpu
@pytest.mark.parametrize(
    ("version", "code", "cause", "reason"),
    [
        ("590.48", 803, "driver-mismatch", "libcuda is 590.48, but the loaded kernel module is 58"),
        ("590.48", 804, "driver-mismatch", "forward-compatibility driver, which this GPU does not"),
        ("535.54", 999, "driver-mismatch", "libcuda is 535.54, but the loaded kernel module is 58"),
        ("590.48", 999, "unknown-error", "cuInit returned CUDA_ERROR_UNKNOWN (999)"),
    ],
)
def test_libcuda_against_the_kernel_module(check, tmp_path, version, code, cause, reason):
    file = library_from(refusing(code, 13010), tmp_path / f"libcuda.so.{version}")
    (tmp_path / "libcuda.so.1").symlink_to(file)
    report = check(first=tmp_path)
    assert report.driver.cause == cause
    assert reason in report.driver.reason
    assert report.findings["driver"].fixes[0]["verified"] == (cause == "driver-mismatch")


@without_gpu
@pytest.mark.parametrize(
    ("code", "files"),
    [
        (803, ["a/libcuda.so.535.54", "b/libcuda.so.550.90"]),
        (803, ["a/libcuda.so", "b/libcuda.so"]),
        (803, ["a/libcuda.so.535.54", "stubs/libcuda.so"]),
        (34, ["a/libcuda.so", "stubs/libcuda.so"]),
    ],
)
def test_every_bad_copy_ahead_of_the_driver_is_dropped(check, simulator, tmp_path, code, files):
    paths = [tmp_path / file for file in files]
    for path in paths:
        library_from(refusing(code) + f'char mark[] = "{path.name}";', path)
        path.with_name("libcuda.so.1").symlink_to(path)
    report = check(first=f"{paths[0].parent}:/keep:{paths[1].parent}")
    fix = report.findings["driver"].fixes[0]
    assert fix["verified"]
    assert fix["environment"]["LD_LIBRARY_PATH"].startswith(f"/keep:{simulator.libraries}")


def test_forward_compatibility_that_works_is_no_finding(check):
    report = check(kernel_module="535.54.03", driver_cuda=13000, torch=True)
    assert report.verdict == "ok"
    assert not report.findings.keys() & {"driver", "torch"}


def test_nvml_names_only_processes_that_are_here(check):
    report = check(devices=2, neighbour_mib=1024, neighbour_pid=NEIGHBOUR_PID, only_device=1)
    idle, taken = report.nvml.facts["gpus"]
    assert idle["processes"] == []
    assert taken["processes"] == [{"pid": NEIGHBOUR_PID, "bytes": 1 << 30}]
    assert taken["total"] - taken["free"] == 1 << 30


def test_nvml_gives_a_name_without_arguments(check, simulator):
    program = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(flush=True); input('a secret')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=simulator.env(), **pipes) as other:
        other.stdout.readline()
        name = psutil.Process(other.pid).name()
        report = check(neighbour_mib=1, neighbour_pid=other.pid)
        other.communicate(b"\n")
    assert report.nvml.facts["gpus"][0]["processes"] == [
        {"pid": other.pid, "bytes": 1 << 20, "name": name}
    ]


def test_refused_nvml_queries_leave_facts_out(check):
    report = check(fail=["nvmlDeviceGetMemoryInfo:3", "nvmlDeviceGetComputeRunningProcesses:4"])
    assert report.nvml.status == "passed"
    assert report.nvml.facts["gpus"] == [{"uuid": uuid(0), "name": "Simulated GPU"}]


@pytest.mark.parametrize(("code", "status"), [(9, "absent"), (18, "failed")])
def test_nvml_never_decides_the_verdict(check, code, status):
    report = check(nvml=code)
    assert (report.nvml.status, report.verdict) == (status, "ok")


def test_an_old_nvml_with_mig_instances(check, tmp_path):
    # A handle is 1 for the GPU and 10 + slot for an instance. Most functions are missing.
    source = """
    #include <stdio.h>
    int nvmlInitWithFlags(void) { return 0; }
    int nvmlDeviceGetCount_v2(int *count) { *count = 1; return 0; }
    int nvmlDeviceGetHandleByIndex_v2(int index, long *gpu) { *gpu = 1; return 0; }
    int nvmlDeviceGetMigMode(long gpu, int *now, int *next) { *now = *next = 1; return 0; }
    int nvmlDeviceGetMaxMigDeviceCount(long gpu, int *count) { *count = 3; return 0; }
    int nvmlDeviceGetMigDeviceHandleByIndex(long gpu, int slot, long *instance)
        { *instance = 10 + slot; return slot == 1 ? 6 : 0; }
    int nvmlDeviceGetUUID(long handle, char *text)
        { sprintf(text, "%s-%ld", handle == 1 ? "GPU" : "MIG", handle); return 0; }
    """
    library_from(source, tmp_path / "libnvidia-ml.so.1", soname="libnvidia-ml.so.1")
    report = check(first=tmp_path)
    assert report.nvml.reason == "driver of unknown version, 1 GPU"
    assert report.nvml.facts["gpus"] == [{"uuid": "GPU-1"}, {"uuid": "MIG-10"}, {"uuid": "MIG-12"}]


@pytest.mark.parametrize(("holders", "listed"), [(1, [{"pid": 9000001, "bytes": 100}]), (2, None)])
def test_the_longer_entries_of_driver_535_54_give_no_false_pids(check, tmp_path, holders, listed):
    source = """
    struct entry { unsigned pid; unsigned long long used; unsigned gi, ci; long long protected; };
    int nvmlInitWithFlags(void) { return 0; }
    int nvmlDeviceGetCount_v2(int *count) { *count = 1; return 0; }
    int nvmlDeviceGetHandleByIndex_v2(int index, long *gpu) { *gpu = 1; return 0; }
    int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, int *count, struct entry *entries) {
        *count = HOLDERS;
        if (!entries) return 7;
        for (int n = 0; n < HOLDERS; n++) entries[n] = (struct entry){9000001 + n, 100, -1, -1, 0};
        return 0;
    }
    """.replace("HOLDERS", str(holders))
    library_from(source, tmp_path / "libnvidia-ml.so.1", soname="libnvidia-ml.so.1")
    assert check(first=tmp_path).nvml.facts["gpus"][0].get("processes") == listed
