"""Fixtures for every tier. The hardware tier has few packages, so little is imported here."""

import os
import sys

import pytest

from tests import simulator as simulation

# Container images often set this, and uv installs no bytecode. Each of the many Pythons that
# these tests start would then compile pytest or torch again, which triples its cost.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests wait for a deadline, and a spare worker uses the core meanwhile."""
    return (yield) + 2


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    return simulation.build(tmp_path_factory.mktemp("simulated-libraries"))


@pytest.fixture
def simulator(libraries, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return simulation.Simulator(libraries, tmp_path / "machine")
