"""What an xdist worker is asked before pytest starts in it: its driver, and its GPUs."""

import json
import os
import platform
from dataclasses import replace
from itertools import takewhile

from pytest_gpuenv.knowledge import load_catalog
from pytest_gpuenv.preflight.prober import Prober
from pytest_gpuenv.preflight.session import Preflight
from pytest_gpuenv.probe.registry import BUILT_IN


def describe_host(run_id: str, timeout: float) -> str:
    """Return, as JSON, the driver's result and the devices that this process may use."""
    preflight = Preflight(Prober(BUILT_IN, timeout), load_catalog)
    preflight.join(run_id)
    driver = replace(preflight.driver(), host=platform.node())
    count = len(driver.facts.get("devices", ()))
    visible = visible_devices(os.environ.get("CUDA_VISIBLE_DEVICES"), count)
    return json.dumps({"driver": driver.to_data(), "visible": visible})


def visible_devices(variable: str | None, count: int) -> list[str]:
    """Return the entries that are in force, given that the driver sees ``count`` devices."""
    if variable is None:
        return [str(index) for index in range(count)]
    entries = [entry.strip() for entry in variable.split(",")]
    # The driver shows a process only one MIG instance of those listed.
    instances = list(takewhile(lambda entry: entry.startswith("MIG-"), entries))
    # It ignores all after an invalid entry, and moving one of those forward would expose it.
    return instances if count and len(instances) > count else entries[:count]
