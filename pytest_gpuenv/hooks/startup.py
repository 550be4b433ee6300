"""What happens before pytest is configured: the head start, and a conftest's failure."""

from __future__ import annotations

import os
import sys
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

from pytest_gpuenv.hooks import compat
from pytest_gpuenv.hooks.activation import is_distributed
from pytest_gpuenv.hooks.ledger import News
from pytest_gpuenv.hooks.reporting.reporter import prepare_files
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import EXIT_UNAVAILABLE, FATAL, Run

_CONFTEST_ERROR = 4
_BACKSTOP = "gpuenv-backstop"


def before_conftests(state: RunState) -> None:
    settings, options = state.settings, state.config.known_args_namespace
    distributed = is_distributed(options)
    if not state.is_worker:
        prepare_files(settings)
    if options.collectonly:
        return
    if not state.is_worker:
        _replace_earlier_reports(state)
        if settings.require or settings.min_tests:
            from pytest_gpuenv.hooks.gating.backstop import Backstop

            state.config.pluginmanager.register(Backstop(state), _BACKSTOP)
    with state.shielded():
        if settings.preflight:
            from pytest_gpuenv.hooks.watches.forks import ForkWatch

            state.forks = ForkWatch(state)
            _start_probing(state, distributed)
        # With --tx the GPUs may be elsewhere, and the controller asks each gateway.
        if settings.require and not state.is_worker and not getattr(options, "tx", None):
            _stop_at_a_dead_driver(state, distributed)
        if settings.init_first and (state.is_worker or not distributed):
            _start_cuda(state)


def _start_probing(state: RunState, distributed: bool) -> None:
    preflight, config = state.preflight, state.config
    is_remote = bool(getattr(config.known_args_namespace, "tx", None))
    if not (state.settings.require or state.is_worker or is_remote):
        with compat.uncaptured(config):
            alarm = os.dup(2)
        config.add_cleanup(partial(os.close, alarm))
        preflight.prober = replace(preflight.prober, alarm=alarm)
        if distributed:
            from pytest_gpuenv.hooks.watches.lookout import Lookout

            config.pluginmanager.register(Lookout(config, preflight.prober))
    if not distributed:
        preflight.start()


def _replace_earlier_reports(state: RunState) -> None:
    """The job may be cancelled before there is a session: in a check, or in a conftest."""
    options = state.config.known_args_namespace
    only_lists = options.markers or getattr(options, "cacheshow", None)
    if (state.settings.report or state.settings.summary) and not only_lists:
        from pytest_gpuenv.hooks.reporting.snapshots import Snapshots

        with closing(Snapshots(state, is_controller=False)) as snapshots:
            snapshots.replace_earlier_reports()


def _stop_at_a_dead_driver(state: RunState, distributed: bool) -> None:
    """A conftest that calls the driver would hang or crash, and no report would be written."""
    from pytest_gpuenv.preflight.obstacles import obstacle_of

    if distributed:
        state.preflight.join(os.urandom(16).hex())
    if state.preflight.driver().status in FATAL:
        results = state.measure(["driver"]).results
        state.tell(News(unmet=(str(obstacle_of(results["driver"], results)),)))
        _exit_unavailable(state, Run(exit_code=EXIT_UNAVAILABLE))


def _start_cuda(state: RunState) -> None:
    from pytest_gpuenv.probe.imports import start_cuda, way_to_start

    if state.preflight.driver().status == "passed":
        # If CUDA cannot start, the checks will say why.
        with suppress(Exception):
            start_cuda(way_to_start(state.settings.imports))
        if state.forks:
            state.forks.notice("gpu_init_first")


def on_conftest_failure(state: RunState, error: Exception) -> None:
    """pytest will print the error and exit 4, with no session and no other hook."""
    cause = compat.conftest_cause(error)
    if cause is None or state.is_worker:
        return
    with state.shielded():
        path = os.path.relpath(compat.conftest_path(error), state.config.rootpath)
        failure, note = state.examiner.examine_conftest(path, cause)
        state.ledger.add_failure(failure)
        if note:
            cause.__dict__.setdefault("__notes__", []).append(note)
        if state.settings.require and failure.measured:
            state.tell(News(unmet=(f"{path} cannot be imported here [{failure.cause}]",)))
            print(f"{path} failed to import: {type(cause).__name__}\n{note}", file=sys.stderr)
            _exit_unavailable(state, Run("conftest-error", EXIT_UNAVAILABLE))
        with compat.uncaptured(state.config):
            state.reporter.deliver_without_session(Run("conftest-error", _CONFTEST_ERROR))


def on_conftest_exit(state: RunState, request: SystemExit) -> None:
    """A conftest has called ``sys.exit`` as it was imported."""
    backstop = state.config.pluginmanager.get_plugin(_BACKSTOP)
    if backstop and not request.code and backstop.finds_unmet():
        _exit_unavailable(state, Run("interrupted", EXIT_UNAVAILABLE))


def _exit_unavailable(state: RunState, run: Run) -> NoReturn:
    with compat.uncaptured(state.config):
        state.reporter.deliver_without_session(run)
    # pytest.exit is not handled this early.
    raise SystemExit(EXIT_UNAVAILABLE)
