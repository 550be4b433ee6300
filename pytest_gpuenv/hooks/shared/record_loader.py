"""Loads the records that the options and the hooks name."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_gpuenv.hooks.shared.settings import Settings
from pytest_gpuenv.knowledge import RecordError, load_catalog
from pytest_gpuenv.triage.records import Records


@dataclass
class RecordLoader:
    config: pytest.Config
    settings: Settings
    _loaded: Records | None = None

    def get(self) -> Records:
        self._loaded = self._loaded or self._load()
        return self._loaded

    def validate(self) -> None:
        """A malformed record is an error now, and not when some test first fails."""
        if self.settings.records or self.config.hook.pytest_gpuenv_records.get_hookimpls():
            try:
                self._loaded = self._load()
            except RecordError as error:
                raise pytest.UsageError(f"gpuenv records: {error}") from None

    def _load(self) -> Records:
        answers = self.config.hook.pytest_gpuenv_records(config=self.config)
        extra = [entry for answer in answers for entry in answer]
        paths = [Path(entry) for entry in extra if isinstance(entry, str | os.PathLike)]
        data = [entry for entry in extra if not isinstance(entry, str | os.PathLike)]
        catalog = load_catalog([*paths, *self.settings.records], data, _options_on(self.settings))
        return Records(catalog, self.settings.locale)


def _options_on(settings: Settings) -> set[str]:
    """As a record's advice would spell them, whether an option or its ini twin set them."""
    options = {
        "--gpu-preflight": settings.preflight,
        f"--gpu-policy={settings.policy}": settings.preflight,
        f"--gpu-timeout={settings.timeout:g}": True,
        f"--gpu-on-poison={settings.on_poison}": settings.on_poison,
        "--gpu-leaks": settings.leaks,
        "--gpu-assign": settings.assign,
        "--gpu-no-cache": not settings.cache,
        "gpu_imports": settings.imports,
        "gpu_init_first": settings.init_first,
    }
    return {option for option, is_on in options.items() if is_on}
