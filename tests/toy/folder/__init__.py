"""All that the plugin knows of toygpu."""

import sys

from pytest_gpuenv.frameworks.framework import Framework, Meter, check_pair, deferred


def _allocated(_context):
    toygpu = sys.modules.get("toygpu")
    return sum(toygpu.held) if toygpu else None


TOY = Framework(
    name="toygpu",
    title="Toy",
    modules=("toygpu",),
    checks=check_pair("toygpu", "toygpu", __name__),
    variables=("TOYGPU_BROKEN",),
    meter=Meter(_allocated, cached=lambda _context: None, own_failure="Toy is out of memory"),
    diagnosers=(deferred(f"{__name__}.findings:broken_by_variable"),),
)
