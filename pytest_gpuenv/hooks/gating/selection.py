"""``--gpu-select`` and ``--gpu-list``."""

import shlex
from argparse import Namespace
from collections.abc import Generator
from dataclasses import dataclass

import pytest

from pytest_gpuenv.hooks.gating.marks import MarkReader
from pytest_gpuenv.hooks.shared import Checks
from pytest_gpuenv.preflight.requirement import RequirementError
from pytest_gpuenv.text import count, printable


def selection_of(options: Namespace, select: str | None) -> str:
    """Return the options that leave some collected tests out, as the user would write them."""
    given = {"-k": options.keyword, "-m": options.markexpr, "--gpu-select": select}
    words = [word for flag, value in given.items() if value for word in (flag, value)]
    return shlex.join([*words, *(f"--deselect={each}" for each in options.deselect or ())])


@dataclass(eq=False)
class Selection:
    reader: MarkReader
    keeps_gpu_tests: bool

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield  # Conftests add their marks here.
        kept: list[pytest.Item] = []
        dropped: list[pytest.Item] = []
        for item in items:
            is_gpu_test = bool(_describe(self.reader, item))
            (kept if is_gpu_test == self.keeps_gpu_tests else dropped).append(item)
        if dropped:
            config.hook.pytest_deselected(items=dropped)
            items[:] = kept


@dataclass(eq=False)
class Listing:
    reader: MarkReader
    checks: Checks

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, None, None]:
        """It takes the place of the tree that ``--collect-only`` prints."""
        items, session.items = session.items, []
        try:
            yield
        finally:
            session.items = items
        self.checks.preflight.environment.refresh()
        described = ((item.nodeid, _describe(self.reader, item)) for item in items)
        lines = [f"{nodeid}  {needs}" for nodeid, needs in described if needs]
        lines.append(f"{len(lines):,} of {count(len(items), 'test')} recognised as needing a GPU.")
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            for line in lines:
                terminal.write_line(printable(line))


def _describe(reader: MarkReader, item: pytest.Item) -> str:
    """Say what the test needs and why, or nothing if it needs no GPU."""
    try:
        return "; ".join(dict.fromkeys(f"needs {what} ({why})" for what, why in reader.needs(item)))
    except RequirementError as error:
        return str(error)
