"""Reads the marks of a module that cannot be imported."""

import ast
from pathlib import Path

from pytest_gpuenv.triage.source import parsed


def marks_in_source(path: Path) -> set[str]:
    """Return each NAME that is written as ``mark.NAME``. A folder has none."""
    nodes = ast.walk(parsed(path.read_bytes())) if path.is_file() else ()
    return {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).rpartition(".")[2] == "mark"
    }
