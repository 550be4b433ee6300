"""Writes a failure's note, and puts it where the terminal, JUnit and HTML all show it."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from pytest_gpuenv.hooks import compat
from pytest_gpuenv.hooks.standing import AnyReport
from pytest_gpuenv.text import printable
from pytest_gpuenv.wrapping import wrapped

if TYPE_CHECKING:
    from pytest_gpuenv.knowledge import Advice

_WIDTH = 79
_ROWS_OF_A_KIND = 4


@lru_cache(maxsize=256)
def compose(
    title: str,
    here: tuple[str, ...],
    advice: Advice | None = None,
    fixes: tuple[tuple[str, str, bool], ...] = (),
) -> str:
    """``fixes`` are a finding's own: text, command, and whether it was verified."""
    from pytest_gpuenv.knowledge import advice_rows, format_rows

    rows = [("Here", printable(line)) for line in here]
    for text, command, verified in fixes:
        mark = " (verified: the check then passed)" if verified else ""
        rows.append(("Fix", f"{printable(text)}{mark}\n{printable(command)}"))
    rows += advice_rows(advice, limit=_ROWS_OF_A_KIND) if advice else []
    return f"{printable(title)}\n{format_rows(rows, _WIDTH)}".rstrip()


def not_xfailed(refusal: str | None) -> str:
    """Return the lines that say why the ``try`` policy left a test red."""
    return "\n".join(wrapped(printable(f"Not xfailed: {refusal}"), _WIDTH, "  ")) if refusal else ""


def add_note(report: AnyReport, heading: str, note: str) -> None:
    """``report.sections`` would miss JUnit, and be hidden by ``--show-capture=no``."""
    if not hasattr(report.longrepr, "addsection"):
        report.longrepr = compat.WithSections(report)
    report.longrepr.addsection(heading, note)  # type: ignore[union-attr]
