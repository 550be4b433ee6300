"""A simulated NVIDIA driver: ``libcuda.so.1`` and ``libnvidia-ml.so.1``, steered by a scenario.

    simulator = Simulator(build(folder), tmp_path)
    subprocess.run(command, env={**os.environ, **simulator.env(devices=2, hang="cuInit")})

Every scenario key is optional.

=================  ===========================================================================
``devices``        How many GPUs there are (1). libcuda honours ``CUDA_VISIBLE_DEVICES``;
                   NVML does not. ``uuid(n)`` names one, and ``uuid(n, "MIG")`` is an alias.
``nvml_order``     The devices as NVML lists them, such as ``[1, 0]``.
``init``           What ``cuInit`` returns in a process where it has not yet succeeded.
``nvml``           What ``nvmlInit`` returns.
``nvml_pids``      What NVML lists for a process, as containers differ: its "own" pid, the
                   "host"'s, that of the "thread" that made its context, or "none".
``nvml_sizes``     False makes NVML give 0 as every process's memory.
``mps``            Processes are MPS clients. NVML lists them apart from the server, and
                   ``cuInit`` gives 807 for as long as a client whose kernel trapped lives.
``kernel_seconds`` How long each kernel runs (0). Meanwhile ``cuStreamQuery`` gives 600.
``driver_cuda``    ``cuDriverGetVersion`` (13000).
``kernel_module``  NVML's driver version ("580.95.05").
``name``           "Simulated GPU". From here to ``wrong_result``, a list has a value per device.
``capability``     "8.0", or ``(8, 0)``.
``memory_mib``     16384.
``context_mib``    What a context itself takes (0).
``neighbour_mib``  What a stranger holds (0), under ``neighbour_pid`` (``NEIGHBOUR_PID``).
``exclusive``      One live process may hold a context, and others get 46. A neighbour counts.
``wrong_result``   ``gpuenv_affine`` gets one value wrong.
``hang``           A function, such as "cuInit" or "nvmlInit", that blocks until the scenario
                   changes. From here to ``slow``, a list names several functions.
``segfault``       A function that raises SIGSEGV.
``abort``          A function that prints a line to stderr and aborts.
``garbage``        A function that writes binary junk to stdout and stderr, and then works.
``fail``           "function:code".
``slow``           "function:seconds".
``only_device``    Limits the keys from ``neighbour_mib`` on to calls that concern one device.
=================  ===========================================================================

In every scenario:

- A child forked after ``cuInit`` gets error 3.
- Allocations count against a device for as long as their process lives.
- Kernels named ``trap_assert`` and ``trap_illegal`` launch, and then 710 or 700 comes from the
  next call that waits for the device, and from all work in that process after it.
- ``cuStreamWaitValue32`` holds up all streams until the value is written.
- Stream capture follows the rules in ``cuda.h``.

``simcuda`` plays a framework in the suites that tests write.
"""

import os
import re
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path
from uuid import UUID

from tests.simulator import simscenario
from tests.simulator.simscenario import NEIGHBOUR_PID

__all__ = ["NEIGHBOUR_PID", "Simulator", "build", "uuid"]

_HERE = Path(__file__).parent
_SOURCES = {
    "libcuda.so.1": ["machine.c", "devices.c", "contexts.c", "work.c", "streams.c", "pending.c"],
    "libnvidia-ml.so.1": ["machine.c", "nvml.c"],
}
_PRINT_MESSAGES = """
import ctypes, sys
describe = ctypes.CDLL(sys.argv[1]).cudaGetErrorString
describe.restype = ctypes.c_char_p
for code in sys.argv[2:]:
    print(describe(int(code)).decode())
"""


def build(folder: Path) -> Path:
    """Compile both libraries into ``folder``, against NVIDIA's headers, and return it."""
    folder.mkdir(parents=True, exist_ok=True)
    cuda_h = _installed("nvidia-cuda-runtime", "cuda.h")
    nvml_h = _installed("nvidia-nvml-dev", "nvml.h")
    (folder / "errors.inc").write_text(_error_table(cuda_h))
    compiler = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-Wall", "-Wl,-Bsymbolic"]
    includes = ["-I", folder, "-isystem", cuda_h.parent, "-isystem", nvml_h.parent]
    for name, sources in _SOURCES.items():
        output = [f"-Wl,-soname,{name}", "-o", folder / name, "-ldl", "-pthread"]
        subprocess.run([*compiler, *includes, *(_HERE / s for s in sources), *output], check=True)
    return folder


def uuid(device: int, kind: str = "GPU") -> str:
    return f"{kind}-{UUID(bytes=bytes([0xA0 + device]) * 16)}"


class Simulator:
    """One machine. Its state is in ``folder``, so two folders make two machines."""

    def __init__(self, libraries: Path, folder: Path):
        self.libraries = libraries
        self._scenario = folder / "scenario"
        self._scenario.with_suffix(".ledger").mkdir(parents=True, exist_ok=True)
        self.set()

    def env(self, **scenario) -> dict[str, str]:
        """Set the scenario, and return the variables that put a process on this machine."""
        self.set(**scenario)
        return {
            "LD_LIBRARY_PATH": _prepend(self.libraries, "LD_LIBRARY_PATH"),
            "PYTHONPATH": _prepend(_HERE, "PYTHONPATH"),
            simscenario.VARIABLE: str(self._scenario),
        }

    def set(self, **scenario) -> None:
        """Replace the whole scenario. Running processes see it at their next call."""
        simscenario.write(self._scenario, **scenario)

    def calls(self) -> list[tuple[int, str]]:
        """Every call so far as (pid, function), named without a suffix such as ``_v2``."""
        log = self._scenario.with_suffix(".calls")
        lines = log.read_text().splitlines() if log.exists() else []
        return [(int(pid), function) for pid, function in map(str.split, lines)]

    def overlapped(self) -> bool:
        """Whether two processes ever held contexts at the same time, on any devices."""
        return self._scenario.with_suffix(".overlaps").exists()


def _prepend(folder, variable):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def _installed(distribution, pattern):
    return next(Path(file.locate()) for file in files(distribution) if file.match(pattern))


def _error_table(cuda_h):
    """Take the names from NVIDIA's header, and the messages from its runtime library."""
    header = cuda_h.read_text(encoding="utf-8")
    codes = dict(re.findall(r"(?m)^\s+(CUDA_SUCCESS|CUDA_ERROR_\w+)\s+=\s+(\d+)", header))
    runtime = _installed("nvidia-cuda-runtime", "libcudart.so.*")
    command = [sys.executable, "-I", "-S", "-c", _PRINT_MESSAGES, runtime, *codes.values()]
    messages = subprocess.check_output(command, text=True).splitlines()
    rows = zip(codes, messages, strict=True)
    return "".join(f'{{{name}, "{name}", "{message}"}},\n' for name, message in rows)
