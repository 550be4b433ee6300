"""Says which cuDNN was loaded, and clears the copies that play no part."""

import os
from pathlib import Path

from pytest_gpuenv.frameworks.torch.cudnn.engines import foreign_engine
from pytest_gpuenv.frameworks.torch.cudnn.faults import loaded_main
from pytest_gpuenv.installs import loader
from pytest_gpuenv.installs.install import Install
from pytest_gpuenv.installs.nvidia import component
from pytest_gpuenv.installs.remarks import toolkits
from pytest_gpuenv.text import listing


def cudnn_remarks(install: Install) -> list[str]:
    machine = install.machine
    version = install.result.facts.get("version")
    if main := loaded_main(install):
        provenance = loader.provenance(main, machine, install.anchors)
        lines = [f"cuDNN{f' {version}' if version else ''} is {provenance}"]
    elif version and install.loaded:
        lines = [f"cuDNN {version} is linked into torch"]
    else:
        return []
    # After a failure, a copy that was not loaded may be one that the check never got to.
    if version and (idle := _idle_cudnns(install)):
        line = f"not loaded: {listing(idle)}"
        if engine := foreign_engine(machine):
            line += f"; but at first use cuDNN will try the engines in {engine.parent}, not its own"
        lines.append(line)
    return lines


def _idle_cudnns(install: Install) -> list[str]:
    machine = install.machine
    folders = [(Path(e), "LD_LIBRARY_PATH") for e in loader.entries("LD_LIBRARY_PATH", machine)]
    chosen = machine.environ.get("CUDNN_PATH")
    roots = {**toolkits(machine), **({chosen: "CUDNN_PATH"} if chosen else {})}
    for root, variable in roots.items():
        folders += [(Path(root, name), variable or "system") for name in ("", "lib", "lib64")]
    copies = [(p, why) for folder, why in folders for p in sorted(folder.glob("libcudnn.so.*"))]
    copies += [(path, "system") for path in loader.cached("libcudnn.so.")]
    if chosen and not any(why == "CUDNN_PATH" for _, why in copies):
        copies.append((Path(chosen), "CUDNN_PATH"))
    used = {path.parent for path in install.loaded if component(path.name) == "cudnn"}
    idle: dict[Path, str] = {}
    for path, why in copies:
        real = Path(os.path.realpath(path))
        if real.parent not in used:
            idle.setdefault(real, f"{real} ({why})")
    return list(idle.values())
