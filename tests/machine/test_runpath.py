"""Which driver a library's own search path leads to."""

import pytest

from pytest_gpuenv.cuda import runpath
from pytest_gpuenv.machine import Build
from tests.install.miniature import compile_library


@pytest.mark.parametrize(
    ("search", "tag", "found"),
    [
        ("$ORIGIN/driver", "RUNPATH", True),
        ("/nowhere:${ORIGIN}/driver", "RPATH", True),
        ("$ORIGIN/stubs", "RUNPATH", False),
        ("$ORIGIN", "RUNPATH", False),
    ],
)
def test_a_librarys_search_path(tmp_path, search, tag, found):
    for folder in ("driver", "stubs"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "libcuda.so.1").touch()
    library = compile_library(tmp_path / "libwork.so", "", search=search, tag=tag)
    expected = str(tmp_path / "driver/libcuda.so.1") if found else None
    assert runpath.driver_of([library]) == expected


def test_the_path_of_a_needed_library_counts(tmp_path, libraries):
    runtime = compile_library(tmp_path / "store/libcudart.so.13", "", search=libraries)
    library = compile_library(tmp_path / "libwork.so", "", runtime, search=runtime.parent)
    assert runpath.driver_of([library]) == str(libraries / "libcuda.so.1")


@pytest.mark.parametrize(("backend", "found"), [(None, True), ("cpu", True), ("cuda", False)])
def test_nixos_folder_is_not_taken_for_a_wheel_that_would_miss_it(tmp_path, backend, found):
    driver = tmp_path / "run/opengl-driver/lib/libcuda.so.1"
    driver.parent.mkdir(parents=True)
    driver.touch()
    builds = {"torch": Build(str(tmp_path / "torch"), backend=backend)} if backend else {}
    assert runpath.driver_of_frameworks(builds, tmp_path) == (str(driver) if found else None)
