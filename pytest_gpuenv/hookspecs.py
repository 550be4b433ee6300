"""Hooks for other packages. Implement them in a plugin, or in the root conftest."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_gpuenv.checks import Check


@pytest.hookspec
def pytest_gpuenv_checks(config: pytest.Config) -> Iterable[Check] | None:
    """Return more checks. Each runs in a child process, as the built-in ones do."""


@pytest.hookspec
def pytest_gpuenv_records(
    config: pytest.Config,
) -> Iterable[str | PathLike[str] | Mapping[str, Any]] | None:
    """Return more failure records: paths of files or folders, or records as dictionaries."""
