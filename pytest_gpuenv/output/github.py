"""GitHub Actions annotations: one for each cause, however many tests it touched."""

from pytest_gpuenv.model import Report, Run
from pytest_gpuenv.output.commands import show_command, whole_command
from pytest_gpuenv.output.groups import UNMET, Group
from pytest_gpuenv.output.summary import died, summarize, too_few
from pytest_gpuenv.output.topics import fallbacks, unmet
from pytest_gpuenv.text import clip, count, printable, some

_ITEMS_LISTED = 5


def annotations(report: Report) -> list[str]:
    """Return workflow commands, errors first. Each must be printed on a line of its own."""
    summary = summarize(report)
    groups = {group.cause: group for group in summary.groups if group.cause}
    # A requirement that a cause explains goes with that cause, and makes it an error.
    required: dict[str, list[str]] = {}
    for text in unmet(report).items:
        cause = next((cause for cause, group in groups.items() if _explains(group, text)), UNMET)
        required.setdefault(cause, []).append(f"Unmet: {clip(text, 400)}")
    if lines := too_few(run := report.run or Run()):
        required[UNMET] = [
            *lines,
            *(clip(text, 200) for text in run.shortfall),
            *required.get(UNMET, []),
        ]

    commands = []
    if died(report.run):
        commands.append(_command("error", "the run died", [summary.headline]))
    if UNMET in required and UNMET not in groups:
        commands.append(_command("error", UNMET, required[UNMET][:_ITEMS_LISTED]))
    for cause, group in groups.items():
        if group.failures or cause in required:
            level = "error"
        else:
            level = "notice" if group.is_absence else "warning"
        lines = required.get(cause, [])[:_ITEMS_LISTED]
        lines += [reason for reason in group.reasons(400)[1] if reason not in "\n".join(lines)]
        lines += _describe(group)
        title = clip(cause, 60) + (f" ({group.counts})" if group.counts else "")
        if more := show_command(cause):
            lines.append(f"More: {more}")
        commands.append(_command(level, title, lines))
    if any(warning.cause not in groups for warning in report.fallbacks):
        lines = [clip(text, 400) for text in fallbacks(report).items[:_ITEMS_LISTED]]
        commands.append(_command("warning", "work may have gone to the CPU", lines))
    return sorted(commands, key=lambda command: not command.startswith("::error"))


def _explains(group: Group, requirement: str) -> bool:
    reasons = [finding.reason for finding in group.findings if finding.reason]
    return any(text in requirement for text in (f"[{group.cause}]", *reasons))


def _describe(group: Group) -> list[str]:
    lines = [f"Blame: {group.blame}"] if group.blame else []
    if group.hosts:
        lines.append(f"On {some(group.hosts)}")
    for culprit, victims in group.culprits[:_ITEMS_LISTED]:
        lines.append(f"{count(victims, 'test')} failed after {clip(culprit, 200)} broke CUDA")
    if fix := group.fix:
        mark = " (verified)" if fix.verified else ""
        lines += [f"Try{mark}: {clip(fix.text, 400)}", whole_command(fix.command)]
    if group.examples:
        lines.append(f"For example: {clip(group.examples[0], 200)}")
    return lines


def _command(level: str, title: str, lines: list[str]) -> str:
    name = _escape(f"gpuenv: {title}").replace(":", "%3A").replace(",", "%2C")
    return f"::{level} title={name}::" + "%0A".join(_escape(text) for text in lines if text)


def _escape(text: str) -> str:
    return printable(text).replace("%", "%25")
