"""Recognises a warning which means that work meant for the GPU went to the CPU."""

import re

_FALLBACK = re.compile(
    r"(?i)CUDA initialization:|\b(CUDA|GPU)\w*\b.{0,200}"
    r"(fall(ing|s)? ?back to|defaulting to|using|running on) (the )?CPU"
    r"|CUDA is not available.{0,40}Disabling|'CUDAExecutionProvider' is not in available"
)


def fallback_line(warning: str) -> str | None:
    """Return such a warning as one line, and None for any other."""
    if not _FALLBACK.search(text := warning[:2000]):
        return None
    return " ".join(text.partition("(Triggered internally")[0].split())
