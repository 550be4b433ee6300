"""Registers the plugin classes that a run's settings call for."""

from __future__ import annotations

import os
from dataclasses import replace

import pytest

from pytest_gpuenv.hooks.failures.examiner import Examiner
from pytest_gpuenv.hooks.reporting.recorder import Recorder
from pytest_gpuenv.hooks.reporting.reporter import Reporter, prepare_files
from pytest_gpuenv.hooks.settings import read_settings
from pytest_gpuenv.hooks.state import RunState


def activate(config: pytest.Config, options: object) -> RunState:
    state = RunState(config, read_settings(config, options))
    state.is_worker |= is_distributed(options) and "PYTEST_XDIST_WORKER" in os.environ
    state.examiner = Examiner(state)
    state.recorder = Recorder(state)
    state.reporter = Reporter(state)
    return state


def is_distributed(options: object) -> bool:
    return bool(getattr(options, "numprocesses", None) or getattr(options, "tx", None))


def configure(state: RunState) -> None:
    """Runs once the root conftests have loaded, and with them their hooks."""
    config, settings = state.config, state.settings
    # Only now is this certain: a pytest that a test starts inherits xdist's variables.
    state.is_worker = hasattr(config, "workerinput") or state.is_restart
    # xdist decides the same, but only after this hook.
    distributing = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
    is_controller = bool(distributing) and not config.option.collectonly
    _load_records(state)
    plugins: list[object] = [state.recorder]
    if not state.is_worker:
        prepare_files(settings)
        plugins.append(state.reporter)
        if settings.report or settings.summary:
            from pytest_gpuenv.hooks.reporting.snapshots import Snapshots

            plugins.append(Snapshots(state, is_controller))
    if settings.measures or settings.on_poison:
        plugins += _gating(state, is_controller)
        if not state.is_worker and hasattr(config, "cache"):
            from pytest_gpuenv.hooks.reporting.last_failed import LastFailed

            plugins.append(LastFailed(config.cache, state.ledger))
    if settings.leaks and not is_controller:
        from pytest_gpuenv.hooks.watches.leaks import LeakWatch

        plugins.append(LeakWatch(state))
    for name, needs in settings.markers.items():
        config.addinivalue_line("markers", f"{name}: needs {needs.text.strip()} (gpu_markers)")
    if is_controller:
        from pytest_gpuenv.hooks.distributed import Controller

        plugins.append(Controller(state))
    # The examiner's wrappers go outermost, to see each report as the others have left it.
    for plugin in [*plugins, state.examiner]:
        config.pluginmanager.register(plugin, f"gpuenv-{type(plugin).__name__.lower()}")


def _load_records(state: RunState) -> None:
    """A malformed record is an error now, and not when some test first fails."""
    if state.settings.records or state.config.hook.pytest_gpuenv_records.get_hookimpls():
        from pytest_gpuenv.knowledge import RecordError

        # A conftest's failure to import may have loaded the catalog before its hook existed.
        vars(state).pop("catalog", None)
        try:
            state.catalog  # noqa: B018
        except RecordError as error:
            raise pytest.UsageError(f"gpuenv records: {error}") from None


def register_checks(state: RunState) -> None:
    from pytest_gpuenv.probe.registry import with_extra

    answers = state.config.hook.pytest_gpuenv_checks(config=state.config)
    try:
        checks = with_extra(check for answer in reversed(answers) for check in answer)
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"pytest_gpuenv_checks: {error}") from None
    state.preflight.prober = replace(state.preflight.prober, checks=checks)


def _gating(state: RunState, is_controller: bool) -> list[object]:
    from pytest_gpuenv.hooks.gating.gate import Gate
    from pytest_gpuenv.hooks.gating.marks import MarkReader

    config, settings = state.config, state.settings
    register_checks(state)
    reader = MarkReader(state)
    if is_controller:
        return []
    if orders := getattr(config, "workerinput", {}).get("gpuenv"):
        state.host = orders["host"]
        state.preflight.join(orders["run"])
    gate = Gate(state, reader)
    plugins: list[object] = [gate]
    if settings.markers and not state.is_restart:
        from pytest_gpuenv.hooks.gating.unused_marks import UnusedMarks

        plugins.append(UnusedMarks(state))
    if hasattr(config, "workerinput"):
        from pytest_gpuenv.hooks.distributed import Worker

        plugins.append(Worker(gate))
    if settings.preflight:
        from pytest_gpuenv.hooks.gating.collection import CollectionGuard
        from pytest_gpuenv.hooks.watches.variables import VariableWatch

        state.variables = VariableWatch(state)
        plugins += [CollectionGuard(state, reader), state.variables]
        if hasattr(config.hook, "pytest_timeout_set_timer"):
            from pytest_gpuenv.hooks.failures.timeouts import TimeoutWatch

            plugins.append(TimeoutWatch(state))
    return plugins + (_poisoning(state) if settings.on_poison else [])


def _poisoning(state: RunState) -> list[object]:
    from pytest_gpuenv.hooks.watches.poison import PoisonWatch

    state.examiner.watch = PoisonWatch(state)
    if state.settings.on_poison != "restart":
        return [state.examiner.watch]
    from pytest_gpuenv.hooks.restart.relay import Relay
    from pytest_gpuenv.hooks.restart.teardown import EarlyTeardown

    relay = [] if state.is_restart else [Relay(state)]
    return [state.examiner.watch, EarlyTeardown(state), *relay]
