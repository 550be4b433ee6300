"""The options and their ini twins, validated once."""

import fnmatch
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_gpuenv.preflight.requirement import POLICIES, Requirement, RequirementError, from_text

_POISON_ACTIONS = ("skip", "stop", "restart", "continue")


@dataclass(frozen=True)
class Needs:
    """A list of needs as the user wrote it. It is read once all checks are registered."""

    text: str
    source: str

    def read(self, checks: Collection[str]) -> Requirement:
        try:
            return from_text(self.text, checks)
        except RequirementError as error:
            raise pytest.UsageError(f"{self.source}: {error}") from None


@dataclass(frozen=True)
class Settings:
    preflight: bool
    policy: str
    timeout: float
    require: Needs | None
    min_tests: int
    report: Path | None
    summary: Path | None
    records: tuple[Path, ...]
    on_poison: str | None
    leaks: bool
    assign: bool
    cache: bool
    notes: bool
    markers: Mapping[str, Needs]
    paths: Mapping[str, Needs]
    parameters: re.Pattern[str]
    imports: tuple[str, ...]
    init_first: bool
    locale: str

    @property
    def measures(self) -> bool:
        """Whether the checks that the selected tests need are run."""
        return self.preflight or self.min_tests > 0

    @property
    def probes(self) -> bool:
        return self.measures or self.assign

    @property
    def only_notes(self) -> bool:
        asked = (self.report, self.summary, self.records, self.on_poison, self.leaks)
        return not (self.probes or any(asked))


def read_settings(config: pytest.Config, options: object) -> Settings:
    given = _Given(config, options)
    require, source = given.value("gpu_require", "a list such as torch,cudnn,devices=2")
    preflight = given.flag("gpu_preflight") or require is not None
    return Settings(
        preflight=preflight,
        policy=given.choice("gpu_policy", POLICIES) or "auto",
        timeout=given.seconds("gpu_timeout") or 120.0,
        require=None if require is None else Needs(require, source),
        min_tests=given.count("gpu_min_tests"),
        report=given.path("gpu_report"),
        summary=given.path("gpu_summary"),
        records=given.paths("gpu_records"),
        on_poison=given.choice("gpu_on_poison", _POISON_ACTIONS) or ("skip" if preflight else None),
        leaks=given.flag("gpu_leaks"),
        assign=given.flag("gpu_assign"),
        cache=not given.flag("gpu_no_cache"),
        notes=not given.flag("gpu_no_notes"),
        markers=given.table("gpu_markers", r"[A-Za-z]\w*", "needs_cuda: torch"),
        paths=given.table("gpu_paths", r".+", "tests/gpu/**: cupy"),
        parameters=given.names("gpu_parameters", "device*"),
        imports=given.modules("gpu_imports"),
        init_first=given.flag("gpu_init_first"),
        locale=given.choice("gpu_locale", ("en", "zh")) or "en",
    )


class _Given:
    """An option wins over its ini twin. An error says which of the two was wrong."""

    def __init__(self, config: pytest.Config, options: object) -> None:
        self._config = config
        self._options = options

    def value(self, name: str, allowed: str) -> tuple[Any, str]:
        if (value := getattr(self._options, name, None)) is not None:
            return value, "--" + name.replace("_", "-")
        value = self._ini(name, allowed)
        return None if value == "" else value, f"ini option {name}"

    def _ini(self, name: str, allowed: str) -> Any:
        try:
            return self._config.getini(name)
        except (TypeError, ValueError, pytest.UsageError) as error:
            raise pytest.UsageError(f"ini option {name} must be {allowed}: {error}") from None

    def flag(self, name: str) -> bool:
        return bool(self.value(name, "true or false")[0])

    def choice(self, name: str, choices: tuple[str, ...]) -> str | None:
        allowed = f"one of {', '.join(choices)}"
        value, source = self.value(name, allowed)
        if value is not None and value not in choices:
            raise pytest.UsageError(f"{source} must be {allowed}, not {value!r}")
        return None if value is None else str(value)

    def seconds(self, name: str) -> float | None:
        allowed = "a number of seconds above 0"
        value, source = self.value(name, allowed)
        if value is None:
            return None
        if not re.fullmatch(r"\d*\.?\d+", str(value)) or not float(value):
            raise pytest.UsageError(f"{source} must be {allowed}, not {value!r}")
        return float(value)

    def count(self, name: str) -> int:
        allowed = "a whole number from 0 up"
        value, source = self.value(name, allowed)
        if value is not None and not str(value).isdecimal():
            raise pytest.UsageError(f"{source} must be {allowed}, not {value!r}")
        return int(value or 0)

    def path(self, name: str) -> Path | None:
        value, source = self.value(name, "a file's path")
        if value == "":
            raise pytest.UsageError(f"{source} must be a file's path, not empty")
        return None if value is None else self._resolve(value, ini=source.startswith("ini"))

    def paths(self, name: str) -> tuple[Path, ...]:
        """Both add up, the command line's last so that they win."""
        in_ini = [self._resolve(line, ini=True) for line in self._lines(name, "a list of paths")]
        given = getattr(self._options, name, None) or ()
        return (*in_ini, *(self._resolve(value, ini=False) for value in given))

    def _resolve(self, value: str, ini: bool) -> Path:
        config = self._config
        base = config.inipath.parent if ini and config.inipath else config.invocation_params.dir
        return base / Path(value).expanduser()

    def _lines(self, name: str, allowed: str) -> list[str]:
        return [str(line).strip() for line in self._ini(name, allowed) or ()]

    def table(self, name: str, key: str, example: str) -> dict[str, Needs]:
        allowed = f"lines such as {example!r}"
        table = {}
        for line in self._lines(name, allowed):
            entry = re.fullmatch(rf"({key})\s*:([^:]+)", line)
            if entry is None:
                raise pytest.UsageError(f"ini option {name} must be {allowed}, not {line!r}")
            table[entry[1].strip()] = Needs(entry[2], f"ini option {name}, in {line!r}")
        return table

    def names(self, name: str, default: str) -> re.Pattern[str]:
        """An empty list matches nothing."""
        unset = self._ini(name, "a list of names") is None
        patterns = [default] if unset else self._words(name, "a list of names")
        return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")

    def _words(self, name: str, allowed: str) -> list[str]:
        return " ".join(self._lines(name, allowed)).replace(",", " ").split()

    def modules(self, name: str) -> tuple[str, ...]:
        modules = self._words(name, "a list of modules")
        for module in modules:
            if not all(map(str.isidentifier, module.split("."))):
                raise pytest.UsageError(f"ini option {name} must list modules, not {module!r}")
        return tuple(modules)
