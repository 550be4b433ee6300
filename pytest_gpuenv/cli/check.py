"""``gpuenv check``: every check, outside pytest."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_gpuenv.checks import Check
    from pytest_gpuenv.preflight.requirement import Requirement


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "check",
        help="run the checks and name every fault",
        description="Run the checks. Exit 0 if the machine is usable, 69 if not, 2 on misuse.",
    )
    parser.add_argument("--json", action="store_true", help="print the JSON report")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="also list the libraries that were loaded"
    )
    parser.add_argument(
        "--no-device", action="store_true", help="check only the install, as on a build machine"
    )
    parser.add_argument(
        "--require", metavar="LIST", help="exit by this alone, such as torch,cudnn,devices=2"
    )
    parser.add_argument(
        "--timeout", type=float, default=120, metavar="SECONDS", help="deadline for one check"
    )
    parser.add_argument(
        "--imports", metavar="MODULES", default="", help="see whether CUDA starts after these"
    )
    parser.add_argument(
        "--plugin",
        metavar="MODULE",
        action="append",
        default=[],
        help="add the checks of this module's pytest_gpuenv_checks()",
    )
    parser.set_defaults(run=lambda arguments: _run(arguments, parser))


def _run(arguments: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    from pytest_gpuenv.model import EXIT_UNAVAILABLE
    from pytest_gpuenv.output.files import json_text
    from pytest_gpuenv.output.terminal import check_report, page_width
    from pytest_gpuenv.preflight.check_report import device_free, report_on
    from pytest_gpuenv.preflight.obstacles import find_obstacles
    from pytest_gpuenv.preflight.prober import Prober
    from pytest_gpuenv.preflight.progress import Announcer
    from pytest_gpuenv.probe.client import ProbeError

    if not 0 < arguments.timeout < float("inf"):
        parser.error(f"--timeout must be a number of seconds above 0, not {arguments.timeout:g}")
    imports = arguments.imports.replace(",", " ").split()
    if imports and arguments.no_device:
        parser.error("--imports starts CUDA, so it cannot be used with --no-device")
    announcer = Announcer(lambda line: print(line, file=sys.stderr), arguments.timeout, after=1)
    prober = Prober(_checks(arguments.plugin, parser), arguments.timeout, progress=announcer)
    ids = device_free(prober) if arguments.no_device else list(prober.checks)
    required = _requirement(arguments, prober.checks, ids, parser)
    try:
        report = report_on(prober, ids, required, imports)
    except ProbeError as error:
        parser.exit(1, f"gpuenv: nothing was checked: {error}\n")
    results = {check.id: check for check in report.checks}
    holds = not find_obstacles(required, results) if required else None
    if arguments.json:
        print(json_text(report).rstrip())
    else:
        lines = check_report(report, page_width(), holds, arguments.verbose)
        print(*(line.text for line in lines), sep="\n")
    usable = report.verdict == "ok" if holds is None else holds
    return 0 if usable else EXIT_UNAVAILABLE


def _requirement(
    arguments: argparse.Namespace,
    checks: Collection[str],
    to_run: Sequence[str],
    parser: argparse.ArgumentParser,
) -> Requirement | None:
    from pytest_gpuenv.preflight.requirement import RequirementError, from_text

    if arguments.require is None:
        return None
    try:
        required = from_text(arguments.require, checks)
    except RequirementError as error:
        parser.error(f"--require: {error}")
    if arguments.no_device:
        # Without a device, "torch" can only mean torch's install.
        installs = [f"{c}-install" if f"{c}-install" in to_run else c for c in required.checks]
        required = replace(required, checks=tuple(installs))
        if not required.check_ids() <= set(to_run):
            parser.error(f"--require: with --no-device, choose from {', '.join(to_run)}")
    return required


def _checks(plugins: list[str], parser: argparse.ArgumentParser) -> dict[str, Check]:
    from pytest_gpuenv.probe.registry import with_extra

    try:
        return with_extra(c for name in plugins for c in import_module(name).pytest_gpuenv_checks())
    except (ImportError, AttributeError, ValueError) as error:
        parser.error(f"--plugin: {error}")
