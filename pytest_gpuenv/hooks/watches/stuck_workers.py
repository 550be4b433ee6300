"""Checks the driver for an xdist controller whose workers are slow to finish collecting."""

from dataclasses import replace

import pytest

from pytest_gpuenv.preflight.prober import Prober

# The workers check it themselves, unless a conftest has them stuck in it.
_DELAY_SECONDS = 10.0


class StuckWorkersWatch:
    def __init__(self, config: pytest.Config, prober: Prober) -> None:
        self._client = replace(prober, delay=_DELAY_SECONDS).start(["driver"], speculative=True)
        config.add_cleanup(self._client.close)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self._client.close()
