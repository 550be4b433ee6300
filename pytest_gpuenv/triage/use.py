"""Tells from two readings of a process whether it used a GPU between them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_gpuenv.model import Use

_WEAKEST_FIRST: tuple[Use, ...] = ("not-seen", "unknown", "seen")


@dataclass(frozen=True)
class UseReading:
    """``allocations`` has each framework's count so far, or None where it cannot be read.

    ``ended_children`` changes whenever a child process ends.
    """

    allocations: Mapping[str, int | None] = field(default_factory=dict)
    has_context: bool = False
    has_children: bool = False
    ended_children: object = None


def use_between(before: UseReading, after: UseReading) -> Use:
    """Nothing cheap proves that the GPU was not used, so there is no plain no."""
    changes = [
        None if count is None or earlier is None else count - earlier
        for name, count in after.allocations.items()
        for earlier in [before.allocations[name]]
    ]
    if after.has_context > before.has_context or any((change or 0) > 0 for change in changes):
        return "seen"
    is_unreadable = any(change != 0 for change in changes)  # A count that fell has been reset.
    has_uncounted_user = after.has_context and not any(after.allocations.values())
    return (
        "unknown"
        if is_unreadable or has_uncounted_user or _had_child(before, after)
        else "not-seen"
    )


def may_have_reached_a_gpu(before: UseReading, after: UseReading) -> bool:
    return after.has_context or any(after.allocations.values()) or _had_child(before, after)


def stronger(first: Use, second: Use) -> Use:
    return max(first, second, key=_WEAKEST_FIRST.index)


def _had_child(before: UseReading, after: UseReading) -> bool:
    return after.has_children or after.ended_children != before.ended_children
