"""What a summary says besides its causes."""

from collections import Counter
from typing import NamedTuple

from pytest_gpuenv.model import Report, Run
from pytest_gpuenv.text import count, size


class Topic(NamedTuple):
    """``label`` is one word for the terminal, ``title`` a heading. Items hold users' text."""

    label: str
    title: str
    items: list[str]


def unmet(report: Report) -> Topic:
    return Topic("Unmet", "Unmet requirements", list(dict.fromkeys((report.run or Run()).unmet)))


def fallbacks(report: Report) -> Topic:
    items = [
        f"{warning.message} [{warning.cause}]" if warning.cause else warning.message
        for warning in dict.fromkeys(report.fallbacks)
    ]
    return Topic("On CPU", "Warnings of a fall-back to the CPU", items)


def other_topics(report: Report) -> list[Topic]:
    """Return the topics that follow the causes, leaving out the empty ones."""
    leaked: Counter[tuple[str, str]] = Counter()
    for leak in report.leaks:
        leaked[leak.nodeid, leak.allocator] += leak.bytes
    leaks = [
        f"{size(amount)} ({allocator}) left by {nodeid}"
        for (nodeid, allocator), amount in leaked.most_common()
    ]
    notices = list(dict.fromkeys(report.notices))
    if report.run and report.run.restarts:
        restarts = count(report.run.restarts, "restart")
        notices.insert(0, f"{restarts} in a fresh process, to replace a poisoned CUDA context.")
    topics = [
        fallbacks(report),
        Topic("Leak", "Device memory left behind", leaks),
        Topic("Note", "Notes", notices),
    ]
    return [topic for topic in topics if topic.items]
