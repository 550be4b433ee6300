"""What the plugin's classes share during one run."""

from __future__ import annotations

import os
import platform
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_gpuenv.hooks import compat
from pytest_gpuenv.hooks.ledger import Ledger, News
from pytest_gpuenv.hooks.settings import Settings

if TYPE_CHECKING:
    from pytest_gpuenv.cuda.own_context import OwnContext
    from pytest_gpuenv.hooks.failures.examiner import Examiner
    from pytest_gpuenv.hooks.failures.memory import MemoryWitness
    from pytest_gpuenv.hooks.failures.recheck import Recheck
    from pytest_gpuenv.hooks.reporting.recorder import Recorder
    from pytest_gpuenv.hooks.reporting.reporter import Reporter
    from pytest_gpuenv.hooks.watches.forks import ForkWatch
    from pytest_gpuenv.hooks.watches.variables import VariableWatch
    from pytest_gpuenv.knowledge import Catalog, Match
    from pytest_gpuenv.preflight.assessment import Assessment
    from pytest_gpuenv.preflight.session import Preflight

RELAY_CHILD = "gpuenv-relay-child"


class RunState:
    """A *worker* is any process whose reports go to another: xdist's, or a restart's."""

    examiner: Examiner
    recorder: Recorder
    reporter: Reporter

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self.config = config
        self.settings = settings
        self.ledger = Ledger()
        self.outbox: list[dict[str, Any]] = []
        self.is_restart = config.pluginmanager.has_plugin(RELAY_CHILD)
        self.is_worker = self.is_restart
        self.host = str(platform.node())  # A failing test may have it patched.
        self.initial_environ = dict(os.environ)
        self.initial_sys_path = list(map(str, sys.path))
        self.forks: ForkWatch | None = None
        self.variables: VariableWatch | None = None
        self.current: pytest.Item | None = None
        self.poisoner: str | None = None
        self.faulty = False
        self._pid = os.getpid()
        # One fault tends to fail many tests with the very same words.
        self._recent_match = lru_cache(maxsize=32)(self._match)
        self._told: Assessment | None = None

    @property
    def running(self) -> str:
        """The node id of the test that started last."""
        return self.current.nodeid if self.current else ""

    @property
    def in_forked_test(self) -> bool:
        """Under pytest-forked, only what is on a report outlives the test."""
        return os.getpid() != self._pid

    @cached_property
    def catalog(self) -> Catalog:
        from pytest_gpuenv.knowledge import load_catalog

        answers = self.config.hook.pytest_gpuenv_records(config=self.config)
        extra = [entry for answer in answers for entry in answer]
        paths = [Path(entry) for entry in extra if isinstance(entry, str | os.PathLike)]
        records = [entry for entry in extra if not isinstance(entry, str | os.PathLike)]
        return load_catalog([*paths, *self.settings.records], records)

    @cached_property
    def preflight(self) -> Preflight:
        from pytest_gpuenv.preflight.prober import Prober
        from pytest_gpuenv.preflight.progress import Announcer
        from pytest_gpuenv.preflight.session import Preflight
        from pytest_gpuenv.probe.cache import default_folder
        from pytest_gpuenv.probe.registry import BUILT_IN

        settings = self.settings
        cache = default_folder() if settings.cache else None
        prober = Prober(
            BUILT_IN,
            settings.timeout,
            self.initial_environ,
            folder=self.config.invocation_params.dir,
            cache_folder=str(cache) if cache else None,
            progress=Announcer(self.say, settings.timeout, after=3),
        )
        preflight = Preflight(
            prober,
            lambda: self.catalog,
            lambda cause: self.memory.held_by_run(cause),
            settings.imports,
            settings.init_first,
        )
        self.config.add_cleanup(preflight.close)
        return preflight

    @cached_property
    def context(self) -> OwnContext:
        from pytest_gpuenv.cuda.own_context import OwnContext

        context = OwnContext()
        self.config.add_cleanup(context.close)
        return context

    @cached_property
    def memory(self) -> MemoryWitness:
        from pytest_gpuenv.hooks.failures.memory import MemoryWitness

        return MemoryWitness(self)

    @cached_property
    def recheck(self) -> Recheck:
        from pytest_gpuenv.hooks.failures.recheck import Recheck

        return Recheck(self)

    def facts(self) -> Mapping[str, object]:
        """Return what is known of this machine so far."""
        from pytest_gpuenv.preflight.facts import local_facts

        assessment = self.preflight.assessment if self.settings.preflight else None
        return assessment.facts if assessment else local_facts()

    def match(self, text: str, observed: Mapping[str, object] | None = None) -> list[Match]:
        return self._recent_match(text, tuple({**self.facts(), **(observed or {})}.items()))

    def _match(self, text: str, facts: tuple[tuple[str, object], ...]) -> list[Match]:
        matches = self.catalog.match(text, dict(facts), self.settings.locale)
        if self.catalog.notices:
            self.tell(News(notices=tuple(self.catalog.notices)))
        return matches

    def measure(self, ids: Collection[str], devices: int = 1) -> Assessment:
        return self.publish(self.preflight.measure(ids, devices))

    def publish(self, assessment: Assessment) -> Assessment:
        if assessment is not self._told:
            self._told = assessment
            checks = tuple(replace(c, host=self.host) for c in assessment.results.values())
            findings = tuple(replace(f, host=self.host) for f in assessment.findings)
            self.tell(News(f"{self.host}:{os.getpid()}", checks, findings))
        return assessment

    def tell(self, news: News) -> None:
        """Bring news to the ledger. A worker's travels on its next report."""
        if self.is_worker or self.in_forked_test:
            self.outbox.append(news.to_data())
        else:
            self.ledger.absorb(news)

    def say(self, line: str) -> None:
        """Show a line now, whatever is being captured."""
        terminal = self.config.pluginmanager.get_plugin("terminalreporter")
        with compat.uncaptured(self.config):
            if terminal and not self.is_worker:
                terminal.write_line(line)
                terminal.flush()
            else:
                print(line, file=sys.stderr, flush=True)

    @contextmanager
    def shielded(self, disabling: bool = True) -> Iterator[None]:
        """Report a fault of the plugin's own once, and let the tests run as they would."""
        try:
            with _real_files():
                yield
        except (pytest.UsageError, pytest.exit.Exception):
            raise
        except Exception as error:
            # A failing test's patches are still in force, and nobody asked for a note.
            if not disabling and self.settings.only_notes:
                return
            self.faulty |= disabling
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(frame.filename).name}:{frame.lineno}"
            effect = "tests run unchecked" if disabling else "some notes may be missing"
            notice = f"gpuenv itself failed, so {effect}: {error!r} at {where}"
            self.tell(News(fault=notice))


def _real_files() -> AbstractContextManager[object]:
    """Records, probes and our own modules are not on a test's fake file system."""
    pyfakefs: Any = sys.modules.get("pyfakefs.fake_filesystem_unittest")
    patcher = pyfakefs and pyfakefs.Patcher.PATCHER
    return pyfakefs.Pause(patcher) if getattr(patcher, "is_patching", False) else nullcontext()
