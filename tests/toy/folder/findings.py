from pytest_gpuenv.model import Finding, Fix


def broken_by_variable(machine, _found):
    result = machine.results.get("toygpu")
    if result and result.status == "failed" and "TOYGPU_BROKEN" in machine.environ:
        fix = Fix("Unset TOYGPU_BROKEN.", environment={"TOYGPU_BROKEN": None})
        yield Finding("toygpu", "wrong-result", "TOYGPU_BROKEN spoils sums", fixes=(fix,))
