"""The value of the ``gpuenv`` fixture."""

from collections.abc import Iterator, Mapping

from pytest_gpuenv.hooks.shared import Checks
from pytest_gpuenv.model import CheckResult, Finding


class GpuEnv(Mapping[str, CheckResult]):
    """The checks' results by id. One that has not run yet runs when it is asked for."""

    def __init__(self, checks: Checks) -> None:
        checks.register_others()
        self._checks = checks
        self._ids = tuple(checks.registered)

    def __getitem__(self, check_id: str) -> CheckResult:
        if check_id not in self._ids:
            raise KeyError(f"{check_id!r} is not a check; choose from {', '.join(self._ids)}")
        return self._checks.measure([check_id]).results[check_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Every fault that any check finds."""
        return self._checks.measure(self._ids).findings
