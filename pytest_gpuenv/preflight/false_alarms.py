"""Catches the failures of a probe that would not happen in pytest's own process."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from pytest_gpuenv.checks import Check
from pytest_gpuenv.frameworks import FRAMEWORKS
from pytest_gpuenv.model import BROKEN, CheckResult
from pytest_gpuenv.preflight.prober import Prober
from pytest_gpuenv.probe.imports import after_import


def why_false_alarm(
    result: CheckResult, prober: Prober, imports: Sequence[str], held_by_run: Callable[[str], bool]
) -> str:
    """Say why the failure must gate nothing, or return the empty string if it stands."""
    check = prober.checks.get(result.id)
    if check is None or result.status not in BROKEN:
        return ""
    framework = check.framework
    # A conftest may have prepared the way, by loading a library first.
    if result.facts.get("step") == f"import {framework}" and framework in sys.modules:
        return f"{framework} imports in pytest's process, but not in a fresh one"
    if result.status != "failed":
        return ""
    for each in FRAMEWORKS:
        lender = each.borrows_from
        may_borrow = (
            check.id == f"{each.name}-install" and lender and lender in (*sys.modules, *imports)
        )
        if may_borrow and _passes_after(lender, check, prober):
            return f"{each.title} finds its libraries only after `import {lender}`"
    if check.uses_device and held_by_run(result.cause or ""):
        return "this run itself is using the GPU"
    return ""


def _passes_after(module: str, check: Check, prober: Prober) -> bool:
    retrial = replace(prober, checks={check.id: after_import(check, module)}, cache_folder=None)
    return retrial.run([check.id])[check.id].status == "passed"
