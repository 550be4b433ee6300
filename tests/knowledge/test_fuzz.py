"""Generated records, patterns and logs."""

import contextlib
import json
import re

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from pytest_gpuenv import RecordError, explain
from pytest_gpuenv.knowledge import advice_rows, format_rows, literals, load_catalog

quick = settings(
    derandomize=True,
    max_examples=150,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def joined(*pieces, size=30):
    return st.lists(st.sampled_from(pieces), max_size=size).map("".join)


FIELDS = st.sampled_from(
    [
        *("title", "regex", "error_code", "unless", "priority", "blame", "versions", "version"),
        *("workarounds", "workarounds_zh", "dead_ends", "candidates", "os_specific", "action"),
        *("how", "condition", "summary", "cause", "success_rate", "transition_graph", "leads_to"),
    ]
)
WORDS = joined(
    *("jam", "not ", " and ", " or ", "torch", ">=", "2.1", "text:/", "/", "seen:", "wsl", ","),
    *("(", "\\", "\x1b", "\x9b", "\n", "\ud800", "`", " "),
    size=6,
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=6,
)


@quick
@given(st.dictionaries(FIELDS, VALUES, max_size=2), WORDS, WORDS)
def test_any_record_is_refused_or_works(write, fields, action, condition):
    workaround = {"action": f"Do {action}", "how": action, "condition": condition}
    data = {"id": "jam", "regex": "jam", "workarounds": [workaround], **fields}
    try:
        catalog = load_catalog([write("a.json", json.dumps(data))])
    except RecordError as error:
        shown = str(error)
    else:
        catalog.match("jam", {"torch": "2.0"})
        shown = format_rows(advice_rows(catalog.advise("jam")))
    assert shown.replace("\n", "").isprintable()


@quick
@given(
    st.sampled_from(["a.toml", "a.json"]),
    st.binary() | joined('id="a"\n', '"', "'''", "[", "]", "{", "}", "=", ".", "a", "\n", ":", "1"),
)
def test_any_file_is_refused_or_loads(write, name, content):
    with contextlib.suppress(RecordError):
        assert load_catalog([write(name, content)]).get("no-driver")


ATOMS = st.sampled_from(
    ["abc", "de", "F", "12", " ", "-", ".", r"\.", r"\s", r"\d", r"\W", r"\x61", "[ab]", "[ |)]"]
)
PATTERNS = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=4).map("".join),
        st.tuples(inner, inner).map("|".join),
        st.tuples(st.sampled_from(["(", "(?:", "(?i:"]), inner, st.just(")")).map("".join),
        st.tuples(
            ATOMS | inner.map("(?:{})".format), st.sampled_from(["?", "*", "+?", "{0,2}"])
        ).map("".join),
    ),
    max_leaves=10,
)


@quick
@given(PATTERNS, st.data())
def test_the_filter_never_rules_out_a_match(source, data):
    text = data.draw(st.from_regex(re.compile(source, re.ASCII), fullmatch=True))
    assume(len(text) < 500)
    rest = literals.squash(text).replace(b"\n", b"")
    assert literals.keyword(source) in rest
    for spellings in literals.required_literals(source):
        ends = [rest.index(literal) + len(literal) for literal in spellings if literal in rest]
        assert ends
        rest = rest[min(ends) :]


NOISE = joined(
    *("\n", "\n", "\r", "\\n", "\x1b[", "31m", "\x01", "\x02", "\x03", "\0", "\udc80", "é", "│"),
    *("E   ", ">   ", "    ", "assert ", 'File "a", line 1', "a.py::t[", "Try:     ", "[rank0]: "),
    *("-- gpuenv: ", "10:57:06 ", "x" * 990, "CUDA error: ", "out of ", "memory", '"', "a.py:1: "),
)


@quick
@given(NOISE, NOISE)
def test_an_error_is_found_on_its_line_whatever_surrounds_it(before, after):
    head = f"{before}\n\nnext\n\nnext\n"
    log = f"{head}RuntimeError: CUDA error: misaligned address\nnext\n{after}"
    matches = {match.id: match for match in explain(log)}
    assert matches["misaligned-address"].line_number == head.count("\n") + 1
    assert all(match.line.isprintable() for match in matches.values())


@quick
@given(st.binary())
def test_any_bytes_can_be_read(data):
    assert explain(data) == []
