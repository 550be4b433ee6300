"""Says which cuDNN was loaded, and clears the copies that play no part."""

import os
from pathlib import Path

from pytest_gpuenv.frameworks.torch.cudnn.install_check import ENGINES, MAIN_LIBRARY
from pytest_gpuenv.installs import loader
from pytest_gpuenv.installs.install import Install
from pytest_gpuenv.installs.nvidia import component
from pytest_gpuenv.installs.remarks import toolkits
from pytest_gpuenv.machine import Machine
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


def loaded_main(install: Install) -> Path | None:
    paths = [path for path in install.loaded if MAIN_LIBRARY.fullmatch(path.name)]
    return min(paths, key=lambda path: loader.is_shadowed(path, install.machine), default=None)


def foreign_engine(machine: Machine) -> Path | None:
    """Return an engine of another build that the loaded cuDNN would open.

    torch's RPATH settles which cuDNN loads. But cuDNN 9 opens its engines by name at first use,
    from a file that has a RUNPATH, and ``LD_LIBRARY_PATH`` comes before that.
    """
    loaded = map(Path, machine.facts("cudnn-install").get("libraries", ()))
    graph = next((path for path in loaded if path.name.startswith("libcudnn_graph.so.9")), None)
    if graph is None or not machine.environ.get("LD_LIBRARY_PATH"):
        return None
    for engine in ENGINES:
        own = graph.with_name(graph.name.replace("graph", engine))
        # cuDNN asks for its exact release first, which only its own file can be named for.
        place = loader.resolve(own.name, machine, (graph,))
        is_rival = place is not None and place.via == "LD_LIBRARY_PATH" and own.exists()
        if place and is_rival and place.path.stat().st_size != own.stat().st_size:
            return place.path
    return None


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
