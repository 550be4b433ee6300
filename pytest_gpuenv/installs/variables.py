"""Fixes that change the loader's variables."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_gpuenv.installs.loader import SEPARATORS, entries, routes
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import Finding, Fix


def drop_entry_fix(path: str | Path, machine: Machine, also: Sequence[Path] = ()) -> Fix | None:
    """Return the change that stops the loader's variables from leading to a file, if they do.

    ``also`` are the copies that would be found next, and are no better.
    """
    places = list(routes(path, machine, ()))
    if any(place.is_from_variable for place in places):
        places += [place for copy in also for place in routes(copy, machine, ())]
    environment: dict[str, str | None] = {}
    steps = []
    for variable in SEPARATORS:
        if culprits := dict.fromkeys(place.entry for place in places if place.via == variable):
            kept = [entry for entry in entries(variable, machine) if entry not in culprits]
            environment[variable] = ":".join(kept) or None
            named = " and ".join(entry or "the empty entry" for entry in culprits)
            steps.append(f"{named} from {variable}")
    return Fix(f"Remove {', and '.join(steps)}.", environment=environment) if steps else None


def add_entries_fix(folders: Sequence[Path], machine: Machine) -> Fix:
    # Appended, so that nothing which loads today is displaced.
    added = list(dict.fromkeys(map(str, folders)))
    value = ":".join([*entries("LD_LIBRARY_PATH", machine), *added])
    text = f"Add {' and '.join(added)} to LD_LIBRARY_PATH."
    return Fix(text, environment={"LD_LIBRARY_PATH": value})


def with_agreeing_fixes(findings: Sequence[Finding], machine: Machine) -> list[Finding]:
    """If two findings' best fixes set one variable, each would undo the other. Join them all."""
    best = {
        index: finding.fixes[0]
        for index, finding in enumerate(findings)
        if finding.fixes and SEPARATORS.keys() & finding.fixes[0].environment
    }
    values: dict[str, list[str | None]] = {}
    for fix in best.values():
        for variable, value in fix.environment.items():
            values.setdefault(variable, []).append(value)
    if all(len(wanted) == 1 for wanted in values.values()):
        return list(findings)
    text = " ".join(dict.fromkeys(fix.text for fix in best.values()))
    joined = Fix(text, environment={name: _merged(name, values[name], machine) for name in values})
    return [
        replace(finding, fixes=(joined, *finding.fixes[1:])) if index in best else finding
        for index, finding in enumerate(findings)
    ]


def _merged(variable: str, values: Sequence[str | None], machine: Machine) -> str | None:
    """Each value drops some of the variable's entries, adds to its end, or puts one first."""
    now = entries(variable, machine)
    first, kept, last = [], now, []
    for value in values:
        wanted = re.split(SEPARATORS[variable], value) if value else []
        if not set(now) <= set(wanted):
            kept = [entry for entry in kept if entry in wanted]
        elif wanted[: len(now)] == now:
            last += wanted[len(now) :]
        else:
            first.append(wanted[0])
    return ":".join(dict.fromkeys([*first, *kept, *last])) or None
