def check(probe):
    probe.step("import toygpu")
    import toygpu

    probe.facts(file=toygpu.__file__)
    return "Toy imports"
