"""Finds the ini lines that would cover the GPU tests which were not recognised.

A line that also covers a CPU test would have it skipped, so one such test refutes it.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from pytest_gpuenv.frameworks import FRAMEWORKS
from pytest_gpuenv.model import Suggestion
from pytest_gpuenv.triage.tally import GPU_WORDS

_NAMES_A_GPU = re.compile(GPU_WORDS)
_PLAIN_VALUE = re.compile(r"[\w.:-]+")
_PYTESTS_MARKS = {"filterwarnings", "parametrize", "skip", "skipif", "usefixtures", "xfail"}
_MOST = 3


@dataclass(frozen=True)
class Traits:
    """What an ini line could know a test by. ``marks`` has each one's keywords."""

    path: str
    marks: Sequence[tuple[str, Collection[str]]] = ()
    parameters: Mapping[str, str] = field(default_factory=dict)
    frameworks: Sequence[str] = ()


def candidates(traits: Traits, whole_files: bool, whole_suite: bool) -> list[str]:
    """Return each ``option = key: needs`` that covers a GPU test, the best first.

    Where tests were left out, only a name that speaks of the GPU can be trusted.
    """
    needs = traits.frameworks[0] if len(traits.frameworks) == 1 else "device"
    frameworks = {framework.name for framework in FRAMEWORKS}
    lines = [f"gpu_markers = {key}: {needs}" for key in _named_marks(traits)]
    for key, name in _keys(traits):
        is_known_whole = whole_files if key.startswith("gpu_paths") else whole_suite
        if is_known_whole or _NAMES_A_GPU.search(name):
            lines.append(f"{key}: {name if name in frameworks else needs}")
    return lines


def refuted_by(traits: Traits) -> set[str]:
    """Return the ``option = key`` of each line that would cover this CPU test."""
    return {key for key, _ in _keys(traits)}


def suggest(wanted: Iterable[Sequence[str]], refuted: Collection[str]) -> tuple[Suggestion, ...]:
    """``wanted`` has each unrecognised test's candidates."""
    best = Counter(
        next((line for line in lines if line.rpartition(":")[0] not in refuted), "")
        for lines in wanted
    )
    del best[""]
    parts = ((line.partition(" = "), tests) for line, tests in best.most_common(_MOST))
    return tuple(Suggestion(option, line, tests) for (option, _, line), tests in parts)


def _named_marks(traits: Traits) -> Iterator[str]:
    """Nothing refutes these: a suite's own GPU mark is often on tests that allocate nothing."""
    for name, keywords in traits.marks:
        if name == "skipif":
            yield from (f"skipif({word})" for word in keywords if _NAMES_A_GPU.search(word))
        elif _NAMES_A_GPU.search(name):
            yield name


def _keys(traits: Traits) -> Iterator[tuple[str, str]]:
    for name, value in traits.parameters.items():
        if _NAMES_A_GPU.search(value) and _PLAIN_VALUE.fullmatch(value):
            yield f"gpu_parameters = {name}={value}", value
    path = PurePosixPath(traits.path)
    for folder in reversed(path.parents):
        if _NAMES_A_GPU.search(folder.name):
            yield f"gpu_paths = {folder}/**", folder.name
    if path.name:
        yield f"gpu_paths = {path}", path.name
    for name, _ in traits.marks:
        if name not in _PYTESTS_MARKS and not _NAMES_A_GPU.search(name):
            yield f"gpu_markers = {name}", name
