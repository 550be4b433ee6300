"""Reads what a test needs from its marks, its parameters and its path."""

from collections.abc import Iterable
from functools import cache, cached_property, reduce
from operator import and_
from pathlib import Path

import pytest

from pytest_gpuenv.frameworks import FRAMEWORKS, Framework
from pytest_gpuenv.hooks.shared import Checks, Settings
from pytest_gpuenv.preflight.requirement import Requirement, RequirementError, from_arguments
from pytest_gpuenv.preflight.vendors import has_other_gpu
from pytest_gpuenv.recognition.globs import Glob
from pytest_gpuenv.recognition.values import devices_needed, frameworks_of

_DEVICES_OF_MARK = {"gpu": 1, "cuda": 1, "multi_gpu": 2}


class MarkReader:
    """``import_means_gpu`` is for a driver so broken that trying a test would end the run."""

    def __init__(self, settings: Settings, checks: Checks, root: Path) -> None:
        self._checks = checks
        self._is_device_parameter = settings.parameters.match
        known = checks.registered
        self._named = {name: Requirement((name,)) for each in FRAMEWORKS for name in each.marks}
        self._named |= {name: needs.read(known) for name, needs in settings.markers.items()}
        self._paths = [(Glob(p, root), needs.read(known)) for p, needs in settings.paths.items()]
        self.lost_paths = [glob.pattern for glob, _ in self._paths if not glob.base.exists()]
        self.mark_names = {*self._named, *_DEVICES_OF_MARK, "gpuenv"}
        self.import_means_gpu = False
        self.of_path = cache(self._of_path)
        self._frameworks_of = cache(frameworks_of)

    def requirement(self, item: pytest.Item) -> Requirement | None:
        """Return None for a test that needs no GPU. A wrong ``gpuenv`` mark raises."""
        parts = [self._of_mark(mark, item) for mark in item.iter_markers()]
        params = item.callspec.params if hasattr(item, "callspec") else {}
        devices = [
            devices_needed(params[name]) for name in params if self._is_device_parameter(name)
        ]
        if any(devices):
            parts.append(self._any_framework(item, max(devices)))
        if self._paths:
            parts.append(self.of_path(item.path))
        if self.import_means_gpu and any(each.gpu_only for each in self._frameworks(item)):
            parts.append(Requirement(("driver",)))
        return _all_of(parts)

    def _of_path(self, path: Path) -> Requirement | None:
        return _all_of(needs for glob, needs in self._paths if glob.covers(path))

    def _of_mark(self, mark: pytest.Mark, item: pytest.Item) -> Requirement | None:
        if mark.name in self._named:
            return self._named[mark.name]
        if mark.name == "gpuenv":
            try:
                return from_arguments(mark.args, mark.kwargs, self._checks.registered)
            except RequirementError as error:
                raise RequirementError(f"@pytest.mark.gpuenv: {error}") from None
        if mark.name not in _DEVICES_OF_MARK or (mark.name == "gpu" and self._only_another_vendor):
            return None
        return self._any_framework(item, _DEVICES_OF_MARK[mark.name])

    def _any_framework(self, item: pytest.Item, devices: int) -> Requirement:
        # A module may reach a ROCm build through the package that it tests.
        builds = self._checks.preflight.environment.builds
        on_rocm = (name for name, build in builds.items() if build.backend == "rocm")
        checks = tuple(each.name for each in self._frameworks(item)) or ("device", *on_rocm)
        return Requirement(any_of=(checks,), devices=devices)

    def _frameworks(self, item: pytest.Item) -> tuple[Framework, ...]:
        return self._frameworks_of(getattr(item, "module", None))

    @cached_property
    def _only_another_vendor(self) -> bool:
        if not has_other_gpu(Path("/")):
            return False
        driver = self._checks.preflight.driver()
        return driver.status == "absent" and "library" not in driver.facts


def _all_of(parts: Iterable[Requirement | None]) -> Requirement | None:
    needed = list(filter(None, parts))
    return reduce(and_, needed) if needed else None
