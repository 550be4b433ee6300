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
_NEGATES = re.compile(r"(?i)(^|_)(no[nt]?|skip\w*|xfail|without|max|cpu)(_|$)")
# pytest's own, and those of its common plugins.
_GENERAL_MARKS = {"filterwarnings", "parametrize", "usefixtures", "anyio", "asyncio", "flaky"}
_GENERAL_MARKS |= {"forked", "order", "timeout", "xdist_group"}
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
    lines = [f"gpu_markers = {key}: {needs}{limit}" for key, limit in _named_marks(traits)]
    for key, name in _keys(traits):
        is_known_whole = whole_files if key.startswith("gpu_paths") else whole_suite
        if is_known_whole or _NAMES_A_GPU.search(name):
            index = re.fullmatch(r"cuda:([1-9]\d*)", name)
            limit = f", devices={int(index[1]) + 1}" if index else ""
            lines.append(f"{key}: {name if name in frameworks else needs}{limit}")
    return lines


def refuted_by(traits: Traits, has_run: bool) -> set[str]:
    """Return the ``option = key`` of each line that would cover this CPU test.

    A skipped test may be a GPU test after all, if its name says so.
    """
    return {key for key, name in _keys(traits) if has_run or not _NAMES_A_GPU.search(name)}


def suggest(wanted: Iterable[Sequence[str]], refuted: Collection[str]) -> tuple[Suggestion, ...]:
    """``wanted`` has each unrecognised test's candidates."""
    best = Counter(
        next((line for line in lines if line.rpartition(":")[0] not in refuted), "")
        for lines in wanted
    )
    del best[""]
    parts = ((line.partition(" = "), tests) for line, tests in best.most_common(_MOST))
    return tuple(Suggestion(option, line, tests) for (option, _, line), tests in parts)


def _named_marks(traits: Traits) -> Iterator[tuple[str, str]]:
    """Nothing refutes these: a suite's own GPU mark is often on tests that allocate nothing."""
    for name, keywords in traits.marks:
        if name == "skipif":
            for word in filter(_asks_for_a_gpu, keywords):
                yield f"skipif({word})", f", devices={{{word}}}" * word.endswith("gpus")
        elif _asks_for_a_gpu(name):
            yield name, ""


def _asks_for_a_gpu(name: str) -> bool:
    return bool(_NAMES_A_GPU.search(name)) and not _NEGATES.search(name)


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
        if not (name in _GENERAL_MARKS or _NAMES_A_GPU.search(name) or _NEGATES.search(name)):
            yield f"gpu_markers = {name}", name
