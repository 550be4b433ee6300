"""Finds, by experiment, the import after which CUDA no longer starts."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_gpuenv.model import BROKEN, CheckResult, Finding, Fix
from pytest_gpuenv.preflight.prober import Prober
from pytest_gpuenv.probe.imports import imports_check, way_to_start
from pytest_gpuenv.probe.registry import IMPORTS


def examine_imports(
    modules: Sequence[str], init_first: bool, prober: Prober, known: Mapping[str, CheckResult]
) -> CheckResult:
    start = way_to_start(modules)

    def attempt(*steps: str) -> CheckResult:
        checks = {**prober.checks, IMPORTS: imports_check(*steps)}
        return replace(prober, checks=checks).run([IMPORTS], known.values())[IMPORTS]

    before = (start,) if init_first else ()
    result = attempt(*before, *modules, start)
    if result.status not in BROKEN:
        return result
    if attempt(start).status != "passed":
        reason = "CUDA does not start in a clean process either"
        return replace(result, status="inconclusive", reason=reason, cause=None)
    count = bisect_left(
        range(1, len(modules)),
        True,
        key=lambda length: attempt(*before, *modules[:length], start).status in BROKEN,
    )
    culprit = modules[count]
    cured = not init_first and attempt(start, *modules, start).status == "passed"
    return replace(
        result,
        reason=f"CUDA starts in a clean process, but not after `import {culprit}`",
        cause="import-order",
        facts={**result.facts, "culprit": culprit, "cured": cured, "symptom": result.reason},
    )


def with_cure(finding: Finding, result: CheckResult) -> Finding:
    """Replace the general advice with what the experiments showed."""
    culprit = result.facts["culprit"]
    evidence = [f"after the import: {result.facts['symptom']}"]
    if result.facts["cured"]:
        text = f"Start CUDA before {culprit} is imported: set gpu_init_first = true."
        fix = Fix(text, "pytest --gpu-preflight -o gpu_init_first=true", verified=True)
    else:
        evidence.append("starting CUDA before the imports does not help")
        fix = Fix(f"Upgrade or remove {culprit}, or run the tests that import it on their own.")
    return replace(finding, evidence=tuple(evidence), fixes=(fix,))
