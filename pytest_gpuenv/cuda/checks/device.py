"""The ``device`` check: a context is made, and a PTX kernel returns the right values."""

from ctypes import addressof, byref, c_uint, c_uint64, c_void_p, sizeof

from pytest_gpuenv.checks import CheckFailed, CheckInconclusive, Probe
from pytest_gpuenv.cuda import kernel
from pytest_gpuenv.cuda.devices import EXCLUSIVE_PROCESS, PROHIBITED, compute_mode, describe
from pytest_gpuenv.cuda.driver import INVALID_DEVICE, JIT_COMPILATION_DISABLED, Driver, DriverError
from pytest_gpuenv.cuda.reference import compare


def check(probe: Probe) -> str:
    probe.facts(working=0)
    driver = Driver.load(probe.builds)
    try:
        probe.step("cuInit")
        driver.call("cuInit", 0)
        count = min(max(probe.devices, 1), driver.integer("cuDeviceGetCount"))
        first = describe(driver, 0)
    except DriverError as error:
        raise CheckFailed(str(error), error.cause) from error
    architecture = "sm_" + first["capability"].replace(".", "")
    summary = f"{first['name']}, {first['memory'] / 2**30:.1f} GiB, {architecture}"

    launched = True
    for index in range(count):
        try:
            launched = _Trial(probe, driver, index).run()
        except CheckFailed as fault:
            if index == 0:
                raise
            probe.facts(fault={"reason": fault.reason, "cause": fault.cause})
            return f"{summary}; GPU {index} does not work"
        probe.facts(working=index + 1)
    if not launched:
        raise CheckInconclusive("a context was made, but PTX compilation is turned off")
    return summary if count == 1 else f"{summary}; {count} devices work"


class _Trial:
    """The work on one device. Releasing its context frees all that the work allocated."""

    def __init__(self, probe: Probe, driver: Driver, index: int) -> None:
        self._probe = probe
        self._driver = driver
        self._index = index

    def run(self) -> bool:
        """Return whether the kernel could be tried; raise CheckFailed at a fault."""
        try:
            device = self._driver.integer("cuDeviceGet", self._index)
            self._call("cuCtxPushCurrent_v2", self._retain_context(device))
            if self._index == 0:
                self._probe.facts(**self._driver.memory())
            function = self._compile()
            if function:
                compare(f"a kernel on GPU {self._index}", self._launch(function), kernel.OUTPUT)
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))
            self._call("cuDevicePrimaryCtxRelease_v2", device)
        except DriverError as error:
            raise CheckFailed(f"{error} on GPU {self._index}", error.cause) from error
        return bool(function)

    def _call(self, name: str, *args: object) -> None:
        self._probe.step(f"{name.removesuffix('_v2')} on GPU {self._index}")
        self._driver.call(name, *args)

    def _retain_context(self, device: int) -> c_void_p:
        context = c_void_p()
        try:
            self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        except DriverError as error:
            # The code for a refusal differs between drivers; the mode is what tells.
            mode = compute_mode(self._driver, device)
            refused = error.code == INVALID_DEVICE or error.cause == "device-busy"
            if mode == PROHIBITED:
                state = "is in the compute mode that prohibits all contexts"
            elif mode == EXCLUSIVE_PROCESS and refused:
                state = "is in exclusive mode, and another process has it"
            else:
                raise
            raise CheckFailed(f"GPU {self._index} {state}", "device-busy") from error
        return context

    def _compile(self) -> c_void_p | None:
        module, function = c_void_p(), c_void_p()
        try:
            self._call("cuModuleLoadData", byref(module), kernel.PTX.encode())
            self._call("cuModuleGetFunction", byref(function), module, kernel.NAME.encode())
        except DriverError as error:
            if error.code == JIT_COMPILATION_DISABLED:  # By CUDA_DISABLE_PTX_JIT: no fault.
                return None
            raise
        return function

    def _launch(self, function: c_void_p) -> list[int]:
        values = (c_uint * len(kernel.INPUT))(*kernel.INPUT)
        pointer, count = c_uint64(), c_uint(len(values))
        parameters = (c_void_p * 2)(addressof(pointer), addressof(count))
        grid, block = (kernel.BLOCKS, 1, 1), (kernel.THREADS, 1, 1)
        self._call("cuMemAlloc_v2", byref(pointer), sizeof(values))
        self._call("cuMemcpyHtoD_v2", pointer, values, sizeof(values))
        self._call("cuLaunchKernel", function, *grid, *block, 0, None, parameters, None)
        self._call("cuCtxSynchronize")
        self._call("cuMemcpyDtoH_v2", values, pointer, sizeof(values))
        return list(values)
