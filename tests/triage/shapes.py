"""Ways for a test to end on a machine with no driver. Each ``excused_`` one is the machine's.

The file stands alone, so that tests can put copies of it wherever code may live.
"""

import contextlib
import math
import os
import subprocess
import sys

import pytest

if sys.version_info < (3, 11):
    from exceptiongroup import ExceptionGroup

NO_DRIVER = "Found no NVIDIA driver on your system."
RAISE = f"raise RuntimeError({NO_DRIVER!r})"
SAY = f"import os, sys; print({NO_DRIVER!r}, file=sys.stderr, flush=True)"


def gpu():
    raise RuntimeError(NO_DRIVER)


def bug():
    return {"lr": 1}["lr"] / 0


def child(code, check=True):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=check)


def caught(act):
    try:
        act()
    except (Exception, pytest.fail.Exception) as error:
        return error
    raise SystemError(f"{act} raised nothing")


@contextlib.contextmanager
def on_leaving(act):
    try:
        yield
    finally:
        act()


def excused_direct():
    gpu()


def excused_with_advice_after_it():
    raise RuntimeError(f"{NO_DRIVER}\nPlease check that you have an NVIDIA GPU.")


def excused_attribute_that_the_interpreter_misses():
    getattr(sys, NO_DRIVER)


def red_direct():
    bug()


def red_type_error_that_quotes():
    raise TypeError(f"expected a tensor, got {NO_DRIVER}")


def red_attribute_error_that_quotes():
    raise AttributeError(f"no model: {NO_DRIVER}")


def red_conversion_that_quotes():
    int(NO_DRIVER)


def red_log_inside_a_message():
    raise RuntimeError(f"training diverged:\n{NO_DRIVER}\nloss is nan")


def excused_from():
    raise ValueError("no model") from caught(gpu)


def excused_from_twice():
    raise OSError("cannot start") from caught(excused_from)


def red_from_a_bug():
    try:
        bug()
    except Exception as error:
        raise RuntimeError(NO_DRIVER) from error


def red_type_error_from():
    raise TypeError("no model") from caught(gpu)


def red_from_itself():
    error = ValueError("no model")
    raise error from error


def red_from_a_fault_that_replaced_a_bug():
    try:
        red_finally()
    except RuntimeError as error:
        raise OSError("cannot start") from error


def excused_handled_cache_miss():
    try:
        return sys.cached_context
    except AttributeError:
        gpu()


def excused_handled_among_others():
    try:
        os.environ["NO_SUCH_VARIABLE"]
    except (OSError, LookupError):
        raise RuntimeError(NO_DRIVER) from None


def excused_handled_while_rewrapping():
    try:
        gpu()
    except Exception as error:
        try:
            len(1)
        except TypeError:
            raise error  # noqa: B904


def excused_handled_fault_and_then_another():
    try:
        gpu()
    except Exception:
        gpu()


def red_handled_fault_and_then_a_bug():
    try:
        gpu()
    except RuntimeError:
        bug()


def red_handled_by_a_catch_all():
    try:
        bug()
    except Exception:
        gpu()


def red_handled_only_to_clean_up():
    try:
        bug()
    except ZeroDivisionError:
        gpu()
        raise


def red_handled_only_to_report():
    try:
        bug()
    except ZeroDivisionError as error:
        raise ValueError(f"diverged, with {gpu()} in use") from error


def red_handled_only_to_fail():
    try:
        bug()
    except ZeroDivisionError:
        pytest.fail(f"diverged, with {gpu()} in use")


def red_handled_assertion():
    try:
        assert len("ab") == 3
    except AssertionError:
        gpu()


def excused_finally():
    try:
        gpu()
    finally:
        gpu()


def red_finally():
    try:
        bug()
    finally:
        gpu()


def red_finally_beside_another_handler():
    try:
        bug()
    except KeyError:
        pass
    finally:
        gpu()


def red_finally_that_handles_and_hides():
    try:
        bug()
    finally:
        excused_handled_among_others()


def red_finally_with_a_bug():
    try:
        gpu()
    finally:
        bug()


def red_finally_whose_context_is_overwritten():
    try:
        bug()
    finally:
        excused_handled_while_rewrapping()


def red_with():
    with on_leaving(gpu):
        bug()


def excused_group():
    raise ExceptionGroup("all", [caught(gpu), ExceptionGroup("inner", [caught(excused_from)])])


def red_group():
    raise ExceptionGroup("one", [caught(gpu), ExceptionGroup("inner", [caught(bug)])])


def red_group_in_a_finally():
    with on_leaving(excused_group):
        bug()


def red_group_with_a_member_that_replaced_a_bug():
    raise ExceptionGroup("one", [caught(red_finally)])


def excused_child():
    child(f"print('starting'); {RAISE}")


def excused_child_that_exits_with_it():
    child(SAY + "; sys.exit(1)")


def excused_child_with_torchs_advice():
    child(f"raise OSError('{NO_DRIVER}\\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1')")


def red_child_that_goes_on():
    child(SAY + "; sys.exit('wrong result')")


def red_child_that_goes_on_in_stdout():
    child(SAY + "; print('wrong result'); sys.exit(1)")


def red_child_that_logs_a_traceback_and_goes_on():
    child(f"import logging\ntry: {RAISE}\nexcept: logging.exception('no GPU'); exit('wrong')")


def red_child_that_logs_a_traceback_and_fails_in_stdout():
    logs = f"import logging\ntry: {RAISE}\nexcept: logging.exception('no GPU')"
    child(f"{logs}\nprint('FAILED: wrong result'); exit(1)")


GROUP = "import sys\nif sys.version_info < (3, 11): from exceptiongroup import ExceptionGroup\n"


def red_child_with_a_group():
    child(f"{GROUP}raise ExceptionGroup('two', [OSError('no data'), OSError({NO_DRIVER!r})])")


def excused_child_with_a_group():
    child(f"{GROUP}raise ExceptionGroup('two', [OSError({NO_DRIVER!r})] * 2)")


def red_child_that_dies():
    child(SAY + "; os.kill(os.getpid(), 9)")


def red_child_with_a_finally():
    child(f"try: 1 / 0\nfinally: {RAISE}")


def red_child_that_quotes():
    child(f"raise TypeError({NO_DRIVER!r})")


def red_child_that_says_nothing():
    child("exit(1)")


def red_child_quoted_by_an_error():
    raise RuntimeError(child(SAY + "; 1 / 0", check=False).stderr)


def excused_assertion_of_a_child():
    done = child(RAISE, check=False)
    assert done.returncode == 0, done.stderr


def excused_assertion_that_a_library_raises():
    raise AssertionError(NO_DRIVER)


def red_assertion_of_a_child():
    done = child(SAY + "; sys.exit('wrong result')", check=False)
    assert done.returncode == 0, done.stderr


def red_assertion_with_a_log():
    converged = False
    assert converged, f"{NO_DRIVER}\nepoch 1: loss 9.0"


def red_assertion_that_compares():
    accuracy = 0.5
    assert accuracy > 0.9, NO_DRIVER


def red_assertion_that_compares_with_zero():
    mismatches = 3
    assert mismatches == 0, NO_DRIVER


def red_assertion_that_calls_a_comparison():
    assert math.isclose(0.5, 0.9), NO_DRIVER


def red_handler_that_passes_the_error_on():
    try:
        bug()
    except ZeroDivisionError as error:
        gpu()
        sys.excepthook(ZeroDivisionError, error, None)


def red_handler_that_keeps_the_error():
    try:
        bug()
    except ZeroDivisionError as error:
        kept = error
        gpu()
    raise kept


def red_assertion_from():
    raise AssertionError("must not touch the GPU") from caught(gpu)


def red_assertion_that_repeats_it():
    try:
        gpu()
    except RuntimeError as error:
        raise AssertionError(f"must not touch the GPU: {error}") from None


def red_assertion_by_pytest_fail():
    pytest.fail(NO_DRIVER)


SHAPES = [name for name in dir() if name.startswith(("excused_", "red_"))]
