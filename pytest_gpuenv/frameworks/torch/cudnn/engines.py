"""Another cuDNN's engines, which ``LD_LIBRARY_PATH`` can put ahead of the right ones.

torch's RPATH settles which cuDNN loads. But cuDNN 9 opens its engines by name at first use,
from a file that has a RUNPATH, and ``LD_LIBRARY_PATH`` comes before that.
"""

from collections.abc import Sequence
from pathlib import Path

from pytest_gpuenv.frameworks.torch.cudnn.install_check import ENGINES
from pytest_gpuenv.installs import loader, variables
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import CONTENTION, Finding

_RESOURCES = CONTENTION | {"cudnn-alloc-failed"}


def foreign_engine(machine: Machine) -> Path | None:
    """Return an engine of another build that the loaded cuDNN would open."""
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


def engine_findings(machine: Machine, _found: Sequence[Finding]) -> list[Finding]:
    """Blame such an engine only once a real convolution has failed."""
    result = machine.results.get("cudnn")
    if result is None or result.status not in {"failed", "crashed"} or result.cause in _RESOURCES:
        return []
    if (engine := foreign_engine(machine)) is None:
        return []
    version = machine.facts("cudnn-install").get("version", "9")
    reason = f"LD_LIBRARY_PATH gives cuDNN {version} an engine of another build: {engine}"
    evidence = (result.reason, f"{engine} ({loader.supplier(engine, machine)})")
    fix = variables.drop_entry_fix(engine, machine)
    return [Finding("cudnn", "cudnn-sublibrary", reason, evidence, (fix,) if fix else ())]
