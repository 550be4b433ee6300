"""The rule of docs/excuses.md, on real exceptions. tests/plugin/test_excuses.py has its wiring."""

from functools import partial, reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gpuenv.triage.errors import describe
from pytest_gpuenv.triage.excuse import refusal, unexcused
from tests.triage import shapes
from tests.triage.shapes import NO_DRIVER, SHAPES, bug, caught, on_leaving

ExceptionGroup = type(caught(shapes.excused_group))


def is_fault(words):
    return NO_DRIVER in words


def is_excused(act):
    return unexcused(describe(caught(act)), is_fault) is None


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape(shape):
    assert is_excused(getattr(shapes, shape)) == shape.startswith("excused_")


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape.startswith("excused_")])
def test_nothing_is_excused_without_a_measured_fault(shape):
    assert unexcused(describe(caught(getattr(shapes, shape))), lambda words: False)


def test_a_handler_whose_source_is_unknown_has_handled_nothing():
    code = "try: {}[0]\nexcept KeyError: gpu()"
    assert not is_excused(lambda: exec(code, {"gpu": shapes.gpu}))


def test_a_chain_longer_than_the_recursion_limit():
    error = caught(shapes.gpu)
    for _ in range(1200):
        error, error.__cause__ = ValueError("again"), error
    assert unexcused(describe(error), is_fault) is None


@pytest.mark.parametrize(
    ("shape", "said"),
    [
        ("red_finally", "the test also failed with ZeroDivisionError: division by zero"),
        ("red_log_inside_a_message", "its RuntimeError is not the measured fault"),
        ("red_type_error_that_quotes", "TypeError is never the machine's fault"),
        ("red_assertion_from", "it ended in the test's own verdict"),
        ("red_child_that_goes_on", "the child's output is not the measured fault: wrong result"),
        ("red_child_that_dies", "the child process was killed or hung"),
    ],
)
def test_the_refusal_names_what_stands_in_the_way(shape, said):
    errors = describe(caught(getattr(shapes, shape)))
    assert said in refusal(unexcused(errors, is_fault), errors)


def in_flight(act):
    try:
        bug()
    finally:
        act()


def in_flight_through_a_with(act):
    with on_leaving(act):
        bug()


def caught_by_a_catch_all(act):
    try:
        bug()
    except Exception:
        act()


def caught_and_raised_again(act):
    try:
        bug()
    except ArithmeticError:
        act()
        raise


def afterwards(act):
    with on_leaving(bug):
        act()


def in_the_fall_back(act):
    try:
        act()
    except (RuntimeError, OSError, ValueError, TypeError, AttributeError, ZeroDivisionError):
        bug()
    finally:
        bug()


def beside(act):
    raise ExceptionGroup("two", [caught(partial(as_exception, act)), caught(bug)])


def as_exception(act):
    """A group cannot hold what pytest.fail raises."""
    try:
        act()
    except pytest.fail.Exception as error:
        raise AssertionError from error


def handled_before(act):
    try:
        bug()
    except ZeroDivisionError:
        act()


def wrapping(act):
    raise OSError("cannot start") from caught(act)


def wrapping_by_name(act):
    try:
        act()
    except (RuntimeError, OSError, ValueError, TypeError, ArithmeticError) as error:
        raise OSError("cannot start") from error


LEFT_OPEN = [
    in_flight,
    in_flight_through_a_with,
    caught_by_a_catch_all,
    caught_and_raised_again,
    afterwards,
    in_the_fall_back,
    beside,
]
DEALT_WITH = [handled_before, wrapping, wrapping_by_name]


@pytest.fixture(scope="module")
def children():
    """Each child runs once, and not for every example."""
    with pytest.MonkeyPatch.context() as patch:
        run = shapes.child
        done = {}

        def child(code, check=True):
            if code not in done:
                done[code] = run(code, check=False)
            if check:
                done[code].check_returncode()
            return done[code]

        patch.setattr(shapes, "child", child)
        yield


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.sampled_from(SHAPES), st.lists(st.sampled_from(LEFT_OPEN + DEALT_WITH), max_size=4))
def test_adding_ordinary_errors_never_makes_a_red_test_green(children, shape, additions):
    act = reduce(lambda inner, add: partial(add, inner), additions, getattr(shapes, shape))
    is_red = shape.startswith("red_") or not set(additions).isdisjoint(LEFT_OPEN)
    assert is_excused(act) != is_red
