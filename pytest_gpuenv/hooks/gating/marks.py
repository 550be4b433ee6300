"""Reads what a test needs from its marks, its parameters and its path."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from types import FunctionType, ModuleType
from typing import NamedTuple

import pytest

from pytest_gpuenv.frameworks import FRAMEWORKS
from pytest_gpuenv.hooks.gating.globs import Glob
from pytest_gpuenv.hooks.ledger import News
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.preflight.requirement import Requirement, RequirementError, from_arguments
from pytest_gpuenv.text import some

_PACKAGES = {module: each.name for each in FRAMEWORKS for module in each.modules}
_DEVICES_OF_MARK = {"gpu": 1, "cuda": 1, "multi_gpu": 2}
_NAME = attrgetter("name")
_CUDA_DEVICE = re.compile(r"cuda(?::(\d+))?")


class Reading(NamedTuple):
    """With no requirement, the test is read again in its setup, where a wrong mark can fail it."""

    requirement: Requirement | None
    own_marks: int


class MarkReader:
    """``cupy_means_gpu`` is for a driver so broken that trying a CuPy test would end the run."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self.cupy_means_gpu = False
        settings, checks = state.settings, state.preflight.prober.checks
        self.required = settings.require.read(checks) if settings.require else None
        self._named = {"cudnn": Requirement(("cudnn",)), "cupy": Requirement(("cupy",))}
        self._named |= {name: needs.read(checks) for name, needs in settings.markers.items()}
        root = state.config.rootpath
        self._paths = [(Glob(p, root), needs.read(checks)) for p, needs in settings.paths.items()]
        if lost := [glob.pattern for glob, _ in self._paths if not glob.base.exists()]:
            state.tell(News(notices=(f"gpu_paths: cannot find {some(lost)} in {root}",)))
        self.mark_names = {*self._named, *_DEVICES_OF_MARK, "gpuenv"}
        self._is_device_parameter = cache(settings.parameters.match)
        self._distinct: dict[Requirement, Requirement] = {}
        self._by_path: dict[Path, Requirement | None] = {}
        self._by_module: dict[object, tuple[str, ...]] = {}

    def read_all(self, items: Iterable[pytest.Item]) -> dict[int, Reading]:
        """Return a reading for each test that may need a GPU, by the item's id."""
        names = self.mark_names
        found: dict[int, Reading] = {}
        for parent, siblings in groupby(items, attrgetter("parent")):
            inherited = not names.isdisjoint(map(_NAME, parent.iter_markers()))
            alike: dict[object, Reading] = {}
            for item in siblings:
                marks: tuple[int, ...] = ()
                if not names.isdisjoint(map(_NAME, item.own_markers)):
                    marks = tuple(id(mark) for mark in item.own_markers if mark.name in names)
                devices = self._devices_of_parameters(item)
                by_path = self.of_path(item.path) if self._paths else None
                if inherited or marks or devices or by_path:
                    kind = (marks, len(item.own_markers), devices, id(by_path))
                    if kind not in alike:
                        alike[kind] = self._reading(item)
                    found[id(item)] = alike[kind]
        return found

    def _reading(self, item: pytest.Item) -> Reading:
        try:
            return Reading(self.requirement(item), len(item.own_markers))
        except RequirementError:
            return Reading(None, len(item.own_markers))

    def requirement(self, item: pytest.Item) -> Requirement | None:
        """Return None for a test that needs no GPU. A wrong ``gpuenv`` mark raises."""
        parts = [part for mark in item.iter_markers() if (part := self._of_mark(mark, item))]
        if devices := self._devices_of_parameters(item):
            parts.append(self._any_framework(item, devices))
        if self._paths and (part := self.of_path(item.path)):
            parts.append(part)
        if self.cupy_means_gpu and "cupy" in self._frameworks(item):
            parts.append(Requirement(("driver",)))
        whole = _all_of(parts)
        return whole and self._distinct.setdefault(whole, whole)

    def _devices_of_parameters(self, item: pytest.Item) -> int:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        most = 0
        for name in filter(self._is_device_parameter, params):
            most = max(most, _devices_needed(params[name]))
        return most

    def of_path(self, path: Path) -> Requirement | None:
        if path not in self._by_path:
            self._by_path[path] = _all_of([n for glob, n in self._paths if glob.covers(path)])
        return self._by_path[path]

    def _of_mark(self, mark: pytest.Mark, item: pytest.Item) -> Requirement | None:
        if mark.name in self._named:
            return self._named[mark.name]
        if mark.name == "gpuenv":
            try:
                return from_arguments(mark.args, mark.kwargs, self._state.preflight.prober.checks)
            except RequirementError as error:
                raise RequirementError(f"@pytest.mark.gpuenv: {error}") from None
        if mark.name not in _DEVICES_OF_MARK or (mark.name == "gpu" and self._only_another_vendor):
            return None
        return self._any_framework(item, _DEVICES_OF_MARK[mark.name])

    def _any_framework(self, item: pytest.Item, devices: int) -> Requirement:
        # A module may reach a ROCm build through the package that it tests.
        builds = self._state.preflight.environment.builds
        on_rocm = (name for name, build in builds.items() if build.backend == "rocm")
        checks = self._frameworks(item) or ("device", *on_rocm)
        return Requirement(any_of=(checks,), devices=devices)

    def _frameworks(self, item: pytest.Item) -> tuple[str, ...]:
        module = getattr(item, "module", None)
        if module not in self._by_module:
            self._by_module[module] = frameworks_of(module)
        return self._by_module[module]

    @cached_property
    def _only_another_vendor(self) -> bool:
        from pytest_gpuenv.preflight.vendors import has_other_gpu

        if not has_other_gpu(Path("/")):
            return False
        driver = self._state.preflight.driver()
        return driver.status == "absent" and "library" not in driver.facts


def frameworks_of(module: ModuleType | None) -> tuple[str, ...]:
    """Return the frameworks whose modules, classes or functions are among its globals."""
    found = set()
    for value in list(vars(module).values()) if module else ():
        # isinstance would wake lazy proxies, by asking for their __class__.
        kind = type(value)
        if issubclass(kind, ModuleType):
            home = object.__getattribute__(value, "__dict__").get("__name__")
        elif issubclass(kind, type | FunctionType):
            home = value.__module__
        else:
            home = kind.__module__
        found.add(_PACKAGES.get(str(home).partition(".")[0]))
    return tuple(each.name for each in FRAMEWORKS if each.name in found)


def _devices_needed(value: object) -> int:
    kind = type(value)
    is_device = kind.__name__ == "device" and kind.__module__.partition(".")[0] == "torch"
    found = _CUDA_DEVICE.fullmatch(str(value)) if kind is str or is_device else None
    return int(found[1] or 0) + 1 if found else 0


def _all_of(parts: list[Requirement]) -> Requirement | None:
    whole = None
    for part in parts:
        whole = whole & part if whole else part
    return whole
