"""The fresh pytest of a restart. It collects as its parent did, and runs what it is told to."""

import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from pytest_gpuenv.hooks.restart.link import POLL_SECONDS, identity
from pytest_gpuenv.hooks.shared.process import RESTART_PLUGIN
from pytest_gpuenv.probe.processes import is_running, tie_to_parent
from pytest_gpuenv.probe.protocol import Journal

# The parent writes every report, and has the only terminal.
_OVERRIDES: dict[str, object] = {
    "cacheclear": False,
    "dist": "no",
    "distload": False,
    "htmlpath": None,
    "json_report": False,
    "lf": False,
    "log_file": "",
    "numprocesses": 0,
    "report_log": None,
    "stepwise": False,
    "stepwise_skip": False,
    "trace": False,
    "tx": [],
    "usepdb": False,
    "xmlpath": None,
}


class Child:
    def __init__(self, folder: Path) -> None:
        self.__name__ = RESTART_PLUGIN
        self._orders = Journal(folder / "orders")
        self._answers = Journal(folder / "answers")
        [self.brief] = self._orders.read_new()[:1]
        self._config: pytest.Config
        self._own_status: object = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        self._config = config
        vars(config.option).update(_OVERRIDES, basetemp=self.brief["basetemp"])
        if self.brief["workerinput"]:
            vars(config).update(workerinput=self.brief["workerinput"], workeroutput={})
        status = yield
        if status != self._own_status:  # A conftest has judged the tests that ran here.
            self._answers.append({"exit_status": status})
        return status

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, exitstatus: int) -> Generator[None, None, None]:
        self._own_status = exitstatus
        yield

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        error = excinfo.value
        request = (
            [error.msg, error.returncode] if isinstance(error, pytest.exit.Exception) else None
        )
        self._answers.append({"interrupted": request})

    @pytest.fixture(scope="session")
    def record_testsuite_property(self) -> Callable[[str, object], None]:
        return partial(self._record_in_junit, False)

    @pytest.fixture
    def record_xml_attribute(self) -> Callable[[str, object], None]:
        return partial(self._record_in_junit, True)

    def _record_in_junit(self, on_test: bool, name: str, value: object) -> None:
        self._answers.append({"junit": [on_test, name, str(value)]})

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for cache_writer in ("lfplugin", "nfplugin"):
            session.config.pluginmanager.set_blocked(cache_writer)
        items = {key: item for item in session.items for key in identity(item)}
        outbox = session.config.pluginmanager.getplugin("gpuenv-outbox")

        def find(keys: list[str] | None) -> pytest.Item | None:
            return next((items[key] for key in keys or () if key in items), None)

        self._answers.append({"ready": True})
        for order in self._each_order():
            if item := find(order["test"]):
                session.config.hook.pytest_runtest_protocol(item=item, nextitem=find(order["next"]))
            else:
                self._answers.append({"missing": True})
            stop = [session.shouldfail, session.shouldstop]
            self._answers.append({"done": outbox.take(), "stop": stop})
        return True

    def _each_order(self) -> Iterator[dict[str, Any]]:
        while is_running(self.brief["parent"]):
            for order in self._orders.read_new():
                if order["test"] is None:
                    return
                yield order
            time.sleep(POLL_SECONDS)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        config = self._config
        data = config.hook.pytest_report_to_serializable(config=config, report=report)
        self._answers.append({"report": data})

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":  # The parent has already shown those of the collection.
            warning = {
                "text": str(warning_message.message),
                "module": warning_message.category.__module__,
                "name": warning_message.category.__name__,
                "filename": warning_message.filename,
                "lineno": warning_message.lineno,
            }
            self._answers.append({"warning": warning})


def main(folder: str) -> None:
    child = Child(Path(folder))
    tie_to_parent(child.brief["parent"])
    sys.path[:] = child.brief["sys_path"]
    sys.argv[:] = ["pytest", *child.brief["args"]]
    arguments = [*child.brief["args"]]
    if child.brief["can_capture"]:  # Output travels on the reports, so also under -s.
        end = arguments.index("--") if "--" in arguments else len(arguments)
        arguments.insert(end, "--capture=fd")
    sys.exit(pytest.main(arguments, plugins=[*child.brief["plugins"], child]))
