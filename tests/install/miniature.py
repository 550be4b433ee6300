"""A torch install in miniature: tiny compiled libraries, linked and packaged like the real ones."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuenv.machine import Machine

PARTS = {
    "graph": "cudnnGraphVersionCheck",
    "ops": "cudnnOpsVersionCheck",
    "cnn": "cudnnCnnVersionCheck",
    "adv": "cudnnAdvVersionCheck",
    "engines_runtime_compiled": "unused",
    "engines_precompiled": "unused",
    "heuristic": "unused",
}
# Like cuDNN's main library, it opens each part at first use and aborts if it cannot.
CUDNN = """
#include <dlfcn.h>
#include <stdlib.h>
static long call(const char *part, const char *name) {
    void *handle = dlopen(part, RTLD_NOW);
    if (!handle) abort();
    return ((long (*)(void))dlsym(handle, name))();
}
long cudnnGetVersion(void) { return call("libcudnn_graph.so.9", "version"); }
""" + "".join(
    f'long {name}(void) {{ return call("libcudnn_{part}.so.9", "{name}"); }}\n'
    for part, name in PARTS.items()
    if name != "unused"
)
TORCH = """
import ctypes, os
from types import SimpleNamespace as Space
from torch import version
from torch.version import __version__

_cuda = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "_C.abi3.so"))

def _runtime():
    number = _cuda.cudnnGetVersion()
    return number // 10000, number // 100 % 100, number % 100

_C = Space(_cudnn=Space(getCompileVersion=lambda: (9, 5, 0), getRuntimeVersion=_runtime))
backends = Space(cudnn=Space(is_available=lambda: True))
"""
PINS = ("nvidia-cudnn-cu12==9.5.0", "nvidia-nccl-cu12==2.20")


def compile_library(path, source, *needed, search="$ORIGIN", tag="RPATH"):
    path.parent.mkdir(parents=True, exist_ok=True)
    tags = "--disable-new-dtags" if tag == "RPATH" else "--enable-new-dtags"
    link = f"-Wl,--no-as-needed,{tags},-soname,{path.name},-rpath,{search}"
    command = ["cc", "-shared", "-fPIC", "-o", path, link, *needed, "-xc", "-", "-ldl"]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def compile_cudnn(folder, version):
    padding = f"char padding[{version}] = {{1}};"  # Releases differ in size.
    for part, name in PARTS.items():
        source = f"long version(void) {{ return {version}; }} long {name}(void) {{ return 0; }}"
        compile_library(folder / f"libcudnn_{part}.so.9", source + padding)
    return compile_library(folder / "libcudnn.so.9", CUDNN)


def register(site, name, version, files, requires=(), installer="pip"):
    info = site / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir()
    rows = (f"{file.relative_to(site)},,{file.stat().st_size}\n" for file in files)
    (info / "RECORD").write_text("".join(rows))
    (info / "INSTALLER").write_text(installer)
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    (info / "METADATA").write_text("\n".join(lines))


def build(root):
    """Make site/, a sound install, and old/ and new/, which hold other releases."""
    site = root / "site"
    cudnn = compile_cudnn(site / "nvidia/cudnn/lib", 90500)
    table = "char table[99999] = {1};"
    nccl = compile_library(site / "nvidia/nccl/lib/libnccl.so.2", f"void ncclSplit() {{}} {table}")
    cuda = compile_library(
        site / "torch/lib/libtorch_cuda.so",
        "void ncclSplit(); void run(void) { ncclSplit(); }",
        *(cudnn, nccl),
        search="$ORIGIN/../../nvidia/cudnn/lib:$ORIGIN/../../nvidia/nccl/lib",
        tag="RUNPATH",
    )
    module = compile_library(site / "torch/_C.abi3.so", "", cuda, search="$ORIGIN/lib")
    (site / "torch/__init__.py").write_text(TORCH)
    (site / "torch/version.py").write_text("__version__ = '2.5.0'\ncuda = '12.4'\nhip = None\n")
    register(site, "torch", "2.5.0", [cuda, module], PINS)
    register(site, "nvidia-cudnn-cu12", "9.5.0", list(cudnn.parent.iterdir()))
    register(site, "nvidia-nccl-cu12", "2.20", [nccl])
    compile_library(root / "old/nccl/libnccl.so.2", "void ncclOld() {}")
    compile_cudnn(root / "old/cudnn", 90100)
    compile_cudnn(root / "new/cudnn", 91000)


@dataclass
class Miniature:
    root: Path

    @property
    def site(self):
        return self.root / "site"

    def library(self, name):
        return next(self.site.rglob(name))

    def forget(self, name):
        shutil.rmtree(next(self.site.glob(f"{name.replace('-', '_')}-*.dist-info")))

    def run(self, *options, device=False, **variables):
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("LD_", "CUDA", "CUDNN"))}
        added = {key: str(value) for key, value in {"PYTHONPATH": self.site, **variables}.items()}
        command = [sys.executable, "-m", "pytest_gpuenv", "check", *options]
        command += [] if device else ["--no-device"]
        return subprocess.run(command, env=kept | added, capture_output=True, text=True)

    def findings(self, **variables):
        return json.loads(self.run("--json", **variables).stdout)["findings"]

    def text(self, **variables):
        return " ".join(self.run("-v", **variables).stdout.split())

    def machine(self, **variables):
        environ = {key: str(value) for key, value in variables.items()}
        return Machine({}, {}, environ, (str(self.site),), sys.executable)
