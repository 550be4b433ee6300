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
        return Records(load_catalog([*paths, *self.settings.records], data), self.settings.locale)
