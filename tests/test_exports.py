import pytest

import pytest_gpuenv


@pytest.mark.parametrize("name", pytest_gpuenv.__all__)
def test_every_public_name_loads(name):
    assert getattr(pytest_gpuenv, name).__name__ == name


def test_a_check_can_say_that_it_cannot_tell():
    assert "CheckInconclusive" in pytest_gpuenv.__all__
    assert pytest_gpuenv.CheckInconclusive("no reference to compare with").status == "inconclusive"
