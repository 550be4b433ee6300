"""cuDNN's install, in torch or by itself: its version, and the parts that it loads later."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_gpuenv.frameworks.faults import library_faults, loading_faults
from pytest_gpuenv.frameworks.torch.cudnn import library
from pytest_gpuenv.frameworks.torch.cudnn.install_check import MAIN_LIBRARY, required_parts
from pytest_gpuenv.frameworks.torch.cudnn.remarks import cudnn_remarks, loaded_main
from pytest_gpuenv.frameworks.torch.faults import all_links
from pytest_gpuenv.frameworks.torch.faults import describe as describe_torch
from pytest_gpuenv.installs import commands, elf, loader, tree, variables
from pytest_gpuenv.installs.conflicts import overwritten_faults
from pytest_gpuenv.installs.culprits import Culprit, culprit
from pytest_gpuenv.installs.files import file_faults
from pytest_gpuenv.installs.install import Fault, Install
from pytest_gpuenv.installs.paths import located
from pytest_gpuenv.installs.tree import Link
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import CheckResult, Fix
from pytest_gpuenv.text import listing

_CUDNN = frozenset({"cudnn"})
_PART_LACKS = re.compile(r"load library libcudnn\S+ Error: (lib(?!cudnn)[\w.]+): cannot open")


def describe(result: CheckResult, machine: Machine) -> Install:
    build = machine.builds.get("torch")
    in_torch = build and build.backend != "cpu"
    install = describe_torch(result, machine) if in_torch else Install(result, machine, "cuDNN")
    return replace(install, library="cudnn", find_faults=_faults, library_remarks=cudnn_remarks)


def _faults(install: Install) -> Iterator[Fault]:
    # The check shares torch's libraries, and its failure, only as far as the import.
    in_import = install.is_broken and "built_against" not in install.result.facts
    links = all_links(install) if in_import else []
    yield from (f for f in overwritten_faults(install) if in_import or "cudnn" in f.components)
    yield from library_faults(install, links)
    yield from _own_faults(install, links)
    yield from loading_faults(install, links)


def _own_faults(install: Install, links: Sequence[Link]) -> Iterator[Fault]:
    """Yield the likeliest fault first. ``links`` are torch's, where its import failed."""
    if install.is_broken and not install.framework and (fault := _wrong_variable(install)):
        yield fault
    main = _main(install, links)
    if main is None or main.path is None:
        return
    if not install.is_broken:
        yield from _lost_parts(main.path, install)
        yield from _other_cuda(main, main.path, install)
    elif elf.damage(main.path):
        yield from file_faults([main], install)
    else:
        yield from _broken(main, main.path, install)


def _main(install: Install, links: Sequence[Link]) -> Link | None:
    if path := loaded_main(install):
        return Link(loader.linked_name(path), install.anchors, path)
    if install.framework or not install.is_broken:
        return next((link for link in links if MAIN_LIBRARY.fullmatch(link.name)), None)
    if path := library.find(install.machine.environ, install.machine.sys_path):
        return tree.by_path(path)
    found = (tree.follow(name, (), install) for name in library.NAMES)
    return next((link for link in found if link.path), None)


def _wrong_variable(install: Install) -> Fault | None:
    value = install.machine.environ.get("CUDNN_PATH")
    path = library.find(install.machine.environ, install.machine.sys_path)
    if not value or path is None or not path.is_relative_to(Path(value).absolute()):
        return None
    if not os.path.lexists(path):
        reason = f"CUDNN_PATH is {value}, which does not exist"
    elif state := elf.damage(path):
        reason = f"CUDNN_PATH leads to {path}, which {state}"
    else:
        reason = f"CUDNN_PATH leads to {path}, and {install.result.reason}"
    fix = Fix("Unset CUDNN_PATH.", environment={"CUDNN_PATH": None})
    cause = "cudnn-sublibrary" if install.result.facts.get("part") else "library-not-found"
    return Fault(_CUDNN, cause, reason, (), (fix,))


def _broken(main: Link, path: Path, install: Install) -> Iterator[Fault]:
    machine, facts = install.machine, install.result.facts
    parts = _parts(main, path, install)
    blamed = culprit(path, main.chain, install, facts.get("version", ""))
    place = loader.explain(path, machine, main.chain)
    for fault in file_faults(parts, install, "cudnn-sublibrary"):
        if blamed and place and place.is_from_variable and place.via in blamed.clause:
            reason = f"{place.via} loads {path}, and {fault.reason}"
            fault = replace(fault, reason=reason, fixes=blamed.fixes)
        yield fault
    # Only a check that got as far as cuDNN shows that a mix does harm.
    reached = "built_against" in facts or not install.framework
    if reached and (mixed := _mixed_parts(path, parts, install)):
        yield mixed
    if mismatch := _mismatch(main, path, install):
        yield mismatch
    # What the parts need in turn: zlib, cuBLAS.
    needs = [link for link in tree.walk(parts, install) if link not in parts]
    # cuDNN 8 also opens libraries by name as it loads.
    needs += [Link(name, (path,), None) for name in _PART_LACKS.findall(install.complaint)]
    yield from file_faults(needs, install)
    if (part := facts.get("part")) and not any(link.path is None for link in needs):
        yield _unfit_part(part, path, parts, install)


def _parts(main: Link, path: Path, install: Install) -> list[Link]:
    found = re.search(r"\.so\.(\d+)", main.name)
    if found is None:
        return []
    required = required_parts(int(found[1]), install.machine.environ)
    names = [f"libcudnn_{part}.so.{found[1]}" for part in required]
    package, listed = install.owner(path), _listed_parts(path, install)
    # Where another release has replaced every part, the package's list of them is void.
    if package and not all(package.is_altered(path.with_name(name)) for name in names):
        names += [part.name for part in listed if part.name.endswith(found[0])]
    links = []
    for name in dict.fromkeys(names):
        link = tree.follow(name, (path, *main.chain), install)
        beside = path.with_name(name)
        # A part from elsewhere stands in only because its own is gone.
        if beside in listed and elf.is_passed_over(beside):
            link = replace(link, path=None)
        links.append(link)
    return links


def _listed_parts(main: Path, install: Install) -> list[Path]:
    package = install.owner(main)
    return [f for f in package.libraries if f.name.startswith("libcudnn_")] if package else []


def _lost_parts(main: Path, install: Install) -> list[Fault]:
    """Find damage to the parts that only some releases have, which the check cannot demand."""
    package = install.owner(main)
    if package is None or install.machine.environ.get("CUDNN_LIB_CONFIG") == "GRAPH_JIT_ONLY":
        return []
    # Another release's files under this one's name have other parts too.
    if any(package.is_altered(path) for path in install.loaded):
        return []
    loaded = {path.name for path in install.loaded}
    lost = [
        Link(part.name, (main,), part if part.exists() else None)
        for part in _listed_parts(main, install)
        if part.name not in loaded and (not part.exists() or package.is_altered(part))
    ]
    return file_faults(lost, install, "cudnn-sublibrary")


def _mixed_parts(main: Path, parts: Sequence[Link], install: Install) -> Fault | None:
    files = [link.path for link in parts if link.path]
    if package := install.owner(main):
        altered = [path for path in files if package.is_altered(located(path))]
        # With every part replaced it is one other cuDNN, which may just be too old.
        if altered and len(altered) < len(files):
            reason = f"cuDNN's parts are of different releases: {listing(altered)} did not come"
            fix = commands.reinstall([package], install.machine)
            return Fault(_CUDNN, "cudnn-sublibrary", f"{reason} with {package}", (), (fix,))
    home = Path(os.path.realpath(main)).parent
    strays = [path for path in files if Path(os.path.realpath(path)).parent != home]
    if not strays:
        return None
    pair, tidy = (main, strays[0]), Fix("Keep one cuDNN, with all its parts in one folder.")
    evidence = tuple(loader.provenance(path, install.machine, (main,)) for path in pair)
    drops = tuple(filter(None, (variables.drop_entry_fix(path, install.machine) for path in pair)))
    places = (loader.explain(path, install.machine, (main,)) for path in pair)
    variable = next((f" through {p.via}" for p in places if p and p.is_from_variable), "")
    reason = f"two copies of cuDNN are mixed{variable}: {main} gets {strays[0]}"
    return Fault(_CUDNN, "cudnn-sublibrary", reason, evidence, drops or (tidy,))


def _mismatch(main: Link, path: Path, install: Install) -> Fault | None:
    facts = install.result.facts
    package, pin = install.owner(path), install.pins.get("cudnn")
    exact = [s.version for s in pin.requirement.specifier if s.operator == "=="] if pin else []
    if install.result.cause == "cudnn-version-mismatch":
        wanted, found = facts["built_against"], facts["version"]
    elif "version" not in facts and package and exact:
        # torch did not import, so the packages' versions are all that there is to compare.
        wanted, found = exact[0], package.version
        if _release(found)[0] == _release(wanted)[0] and _release(found) >= _release(wanted):
            return None
    else:
        return None
    major, minor = _release(wanted)
    need = f"{install.title} needs cuDNN {major}.{minor} or a later {major}.x"
    provenance = loader.provenance(path, install.machine, main.chain)
    evidence = (f"torch was built against cuDNN {wanted}", provenance)
    fix = Fix(f"Replace the cuDNN in {path.parent} with {wanted}.")
    if package and not package.is_wheel:
        fix = Fix("Update cuDNN.", commands.conda(package, f"cudnn>={major}.{minor},<{major + 1}"))
    unexplained = Culprit(f"it loads {found} from {path}", (fix,))
    blamed = culprit(path, main.chain, install, found) or unexplained
    reason = f"{need}, but {blamed.clause}"
    return Fault(_CUDNN, "cudnn-version-mismatch", reason, evidence, blamed.fixes)


def _release(version: str) -> tuple[int, int]:
    major, minor, *_ = (*map(int, re.findall(r"\d+", version)), 0, 0)
    return major, minor


def _unfit_part(part: str, main: Path, parts: Sequence[Link], install: Install) -> Fault:
    file = next((k.path for k in parts if k.name.startswith(f"libcudnn_{part}.") and k.path), part)
    package = install.owner(main)
    fix = commands.reinstall([package], install.machine) if package else Fix("Reinstall cuDNN.")
    reason = f"cuDNN's part {file} does not work with {main}"
    return Fault(_CUDNN, "cudnn-sublibrary", reason, (install.result.reason,), (fix,))


def _other_cuda(main: Link, path: Path, install: Install) -> Iterator[Fault]:
    """Such a cuDNN loads, and later asks for an NVRTC and a cuBLAS that torch does not bring."""
    built_for = str(install.result.facts.get("cuda") or "").partition(".")[0]
    if install.framework and built_for and install.cuda_major not in {"", built_for}:
        reason = f"{install.title} is for CUDA {install.cuda_major}, its cuDNN for CUDA {built_for}"
        fix = Fix(f"Install the cuDNN for CUDA {install.cuda_major}.")
        blamed = culprit(path, main.chain, install) or Culprit(str(path), (fix,))
        evidence = (loader.provenance(path, install.machine, main.chain),)
        reason += f": {blamed.clause}"
        yield Fault(_CUDNN, "cudnn-version-mismatch", reason, evidence, blamed.fixes)
