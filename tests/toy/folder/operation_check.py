from pytest_gpuenv.cuda.reference import compare


def check(probe):
    import toygpu

    probe.step(what := "an addition")
    compare(what, [toygpu.add(1, 2)], [3])
    return "Toy adds"
