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
    places = list(routes(path, case, ()))
    environment: dict[str, str | None] = {}
    steps = []
    for variable in SEPARATORS:
        if culprits := dict.fromkeys(place.entry for place in places if place.via == variable):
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


def with_agreeing_fixes(findings: Sequence[Finding], case: Case) -> list[Finding]:
    """Join the best fixes that set one variable: apart, each command would undo the other."""
    best = [finding.fixes[0] for finding in findings if finding.fixes]
    agreed = []
    for finding in findings:
        own = SEPARATORS.keys() & (finding.fixes[0].environment if finding.fixes else ())
        sharers = [fix for fix in best if not own.isdisjoint(fix.environment)]
        if len(sharers) > 1:
            finding = replace(finding, fixes=(_joined(sharers, case), *finding.fixes[1:]))
        agreed.append(finding)
    return agreed


def _joined(fixes: Sequence[Fix], case: Case) -> Fix:
    environment: dict[str, str | None] = {}
    for variable in SEPARATORS:
        values = [fix.environment[variable] for fix in fixes if variable in fix.environment]
        now = entries(variable, case)
        first, kept, last = [], now, []
        for wanted in (value.split(":") if value else [] for value in values):
            if len(wanted) <= len(now):
                kept = [entry for entry in kept if entry in wanted]
            elif wanted[: len(now)] == now:
                last += wanted[len(now) :]
            else:
                first += wanted[: len(wanted) - len(now)]
        if values:
            environment[variable] = ":".join(dict.fromkeys([*first, *kept, *last])) or None
    return Fix(" ".join(dict.fromkeys(fix.text for fix in fixes)), environment=environment)
