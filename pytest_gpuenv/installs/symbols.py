"""Libraries that load, but lack a symbol that another one needs."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_gpuenv.installs import elf, loader
from pytest_gpuenv.installs.culprits import Culprit, culprit
from pytest_gpuenv.installs.install import Fault, Install
from pytest_gpuenv.installs.nvidia import CUDA_LIBRARY, component, mismatch_cause
from pytest_gpuenv.installs.paths import located
from pytest_gpuenv.installs.tree import Link
from pytest_gpuenv.model import Fix

_UNDEFINED = re.compile(
    r"(?P<asker>[^/\s]+): undefined symbol: (?P<symbol>[\w.]+)(?:, version (?P<library>\S+))?"
)
_NO_VERSION = re.compile(
    r"(?P<library>[^/\s]+): (?P<symbol>version `[^']+') not found"
    r" \(required by (?:[^\n]*?/)?(?P<asker>[^/\s]+)\)"
)


def symbol_faults(links: Sequence[Link], install: Install) -> Iterator[Fault]:
    """Yield the fault that the loader named, then those that it did not get as far as."""
    found = {link.name: link for link in links if link.path}
    if said := _UNDEFINED.search(install.complaint) or _NO_VERSION.search(install.complaint):
        library = found.get(said["library"]) or _by_prefix(said["symbol"], links)
        # A C++ symbol does not tell its library, but one of another build is suspect enough.
        suspect = (None if library else _displaced(links, install)) or found.get(said["asker"])
        if fault := _fault(library, suspect, said["asker"], said["symbol"], install):
            yield fault
    for link in found.values():
        if link.path and CUDA_LIBRARY.fullmatch(link.name) and _culprit(link, install):
            yield from _unmet_imports(link, link.path, links, install)


def _displaced(links: Sequence[Link], install: Install) -> Link | None:
    """Return one of the framework's own libraries for which the loader takes another file."""
    own = install.package.libraries if install.package else {}
    names = {path.name for path in own}
    namesakes = (link for link in links if link.name in names)
    return next((link for link in namesakes if link.path and located(link.path) not in own), None)


def _by_prefix(symbol: str, links: Sequence[Link]) -> Link | None:
    """Return the CUDA library that a symbol belongs to: they all prefix theirs."""

    def prefix(link: Link) -> str:
        stem = re.split(r"[._-]", link.name.removeprefix("lib"))[0].lower()
        return "cuda" if stem == "cudart" else stem

    bare = symbol.lstrip("_").lower()
    fits = [k for k in links if CUDA_LIBRARY.fullmatch(k.name) and bare.startswith(prefix(k))]
    return max(fits, key=lambda link: len(prefix(link)), default=None)


def _unmet_imports(
    library: Link, path: Path, links: Sequence[Link], install: Install
) -> Iterator[Fault]:
    for asker in links:
        if asker.path and library.name in elf.dynamic(asker.path).needed:
            imported = (name for name in elf.imported_symbols(asker.path) if name[:2] != "_Z")
            wanted = [name for name in imported if _by_prefix(name, links) is library]
            for symbol in elf.lacking_symbols(path, wanted)[:1]:
                if fault := _fault(library, asker, asker.name, symbol, install):
                    yield fault
                    return


def _culprit(link: Link, install: Install) -> Culprit | None:
    return culprit(link.path, link.chain, install) if link.path else None


def _fault(
    library: Link | None, asker: Link | None, asker_name: str, symbol: str, install: Install
) -> Fault | None:
    pair = [link for link in (library, asker) if link and link.path]
    evidence = tuple(loader.provenance(k.path, install.machine, k.chain) for k in pair if k.path)
    need = f"{asker_name} needs {symbol}" + (f" from {library.name}" if library else "")
    # Either side may be the one of another release.
    for link in pair:
        if blamed := _culprit(link, install):
            part, reason = component(link.name), f"{need}, but {blamed.clause}"
            return Fault({part}, mismatch_cause(part), reason, evidence, blamed.fixes)
    if library is None or library.path is None or not CUDA_LIBRARY.fullmatch(library.name):
        return None
    supplier = loader.supplier(library.path, install.machine)
    reason = f"{need}, but {library.path} ({supplier}) lacks it"
    fix = Fix(f"Install the release of {library.name} that {asker_name} was built against.")
    return Fault({component(library.name)}, "library-version-mismatch", reason, evidence, (fix,))
