"""The parts that several plugin classes are given."""

from pytest_gpuenv.hooks.shared.checks import Checks
from pytest_gpuenv.hooks.shared.outbox import Outbox
from pytest_gpuenv.hooks.shared.process import Process
from pytest_gpuenv.hooks.shared.record_loader import RecordLoader
from pytest_gpuenv.hooks.shared.settings import Settings
from pytest_gpuenv.hooks.shared.shield import Shield

__all__ = ["Checks", "Outbox", "Process", "RecordLoader", "Settings", "Shield"]
