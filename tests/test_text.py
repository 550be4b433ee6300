import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gpuenv.text import one_line, printable, size


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a.py::test[显存 é] C:\\dir", "a.py::test[显存 é] C:\\dir"),
        ("a\nb\x1b[0m", r"a\nb\x1b[0m"),
        ("\u202eabc\udce9", r"\u202eabc\udce9"),
        ("  ::error::x", r"  :\x3aerror::x"),
        ("a ##[error]", r"a ##\x5berror]"),
    ],
)
def test_printable(text, shown):
    assert printable(text) == shown


def test_prose_loses_its_line_breaks_and_odd_spaces():
    assert one_line("a\r\n  b\tc\xa0d\x1b") == r"a b c d\x1b"


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.characters() | st.sampled_from([":", " ", "#", "##[", "\ud800"])).map("".join))
def test_any_text_becomes_one_inert_line(text):
    shown = printable(text)
    assert shown.isprintable()
    assert not shown.lstrip().startswith("::")
    assert "##[" not in shown
    assert printable(shown) == shown


@pytest.mark.parametrize(
    ("amount", "shown"),
    [
        (0, "0 B"),
        (1024, "1 KiB"),
        (212 * 2**20, "212 MiB"),
        (2**30 - 1, "1.0 GiB"),
        (11 * 2**30, "11.0 GiB"),
    ],
)
def test_size(amount, shown):
    assert size(amount) == shown
