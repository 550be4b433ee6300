"""Fixes that change the loader's variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_gpuenv.diagnosis.case import Case
from pytest_gpuenv.diagnosis.install.loader import SEPARATORS, entries, routes
from pytest_gpuenv.model import Finding, Fix


def drop_entry_fix(path: str | Path, case: Case) -> Fix | None:
    """Return the change that stops the loader's variables from leading to a file, if they do."""
    return _drop([(place.via, place.entry) for place in routes(path, case, ())], case)


def joined_drops(findings: Sequence[Finding], case: Case) -> list[Finding]:
    """Make fixes that shorten one variable agree: apart, each would put back the other's entry."""
    best = [_dropped(finding.fixes[0], case) if finding.fixes else [] for finding in findings]
    joined = []
    for finding, own in zip(findings, best, strict=True):
        variables = {variable for variable, _ in own}
        fix = _drop([pair for pairs in best for pair in pairs if pair[0] in variables], case)
        joined.append(replace(finding, fixes=(fix, *finding.fixes[1:])) if fix else finding)
    return joined


def _dropped(fix: Fix, case: Case) -> list[tuple[str, str]]:
    return [
        (variable, entry)
        for variable, value in fix.environment.items()
        if variable in SEPARATORS
        for entry in entries(variable, case)
        if entry not in (value.split(":") if value else ())
    ]


def _drop(unwanted: Sequence[tuple[str, str]], case: Case) -> Fix | None:
    """``unwanted`` holds pairs of a variable and one of its entries."""
    environment: dict[str, str | None] = {}
    steps = []
    for variable in SEPARATORS:
        if culprits := dict.fromkeys(entry for name, entry in unwanted if name == variable):
            kept = [entry for entry in entries(variable, case) if entry not in culprits]
            environment[variable] = ":".join(kept) or None
            named = " and ".join(entry or "the empty entry" for entry in culprits)
            steps.append(f"{named} from {variable}")
    return Fix(f"Remove {', and '.join(steps)}.", environment=environment) if steps else None


def add_entries_fix(folders: Sequence[Path], case: Case) -> Fix:
    # Appended, so that nothing which loads today is displaced.
    added = list(dict.fromkeys(map(str, folders)))
    value = ":".join([*entries("LD_LIBRARY_PATH", case), *added])
    text = f"Add {' and '.join(added)} to LD_LIBRARY_PATH."
    return Fix(text, environment={"LD_LIBRARY_PATH": value})
