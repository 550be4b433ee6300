import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pytest_gpuenv.model import Failure
from pytest_gpuenv.output.markdown import markdown
from pytest_gpuenv.text import printable
from tests.output.reports import HOSTILE, filled_with, healthy, typical

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
# What GitHub makes a link, a mention, an emoji or a formula of, anywhere outside code.
LIVE_ON_GITHUB = re.compile(r"[@#$\[]|://|www\.|:[\w+-]+:|GH-\d|\b[0-9a-f]{7,}\b")


def structure(document):
    """Return the document's elements, less its text and code spans."""
    elements = []
    for block in PARSER.parse(document):
        if block.type == "html_block":
            elements.append(re.findall(r"<[^>]*>?", block.content))
        elements.append(block.type)
        children = block.children or []
        elements += [(t.type, t.content) for t in children if t.type not in ("text", "code_inline")]
    return elements


def inline(document, *kinds):
    blocks = [block.children for block in PARSER.parse(document) if block.children]
    return ["".join(token.content for token in block if token.type in kinds) for block in blocks]


def assert_stays_text(text):
    document = markdown(filled_with(text))
    assert structure(document) == structure(markdown(filled_with("harmless")))
    for block in PARSER.parse(document):
        for token in block.children or []:
            assert token.type != "text" or not LIVE_ON_GITHUB.search(token.content)
    return inline(document, "text", "code_inline")


def test_the_fixed_rows_come_first_then_a_row_for_each_cause():
    visible, _, folded = markdown(typical()).partition("<details>")
    _, machine, tests, failures, *cells = inline(visible, "text", "code_inline")
    assert (machine, tests) == ("Machine: broken (cudnn-install)", "GPU tests: 40 ran; 212 xfailed")
    assert failures.startswith("Failures: 19: ")
    rows = [cells[start : start + 4] for start in range(4, 20, 4)]
    assert [row[1].split() + row[2:3] for row in rows] == [
        ["15", "failed", "likely code"],
        ["3", "failed", "resources"],
        ["1", "failed", "code"],
        ["212", "xfailed", "machine"],
    ]
    assert rows[0][0].endswith("14 tests failed after tests/test_embed.py::test_lookup[cuda]")
    assert rows[3][3].startswith("Verified: Stop preloading")
    assert "test_conv2d[0]" in folded
    assert "test_conv2d[0]" not in visible


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_hostile_text_stays_text(text):
    blocks = assert_stays_text(text)
    words = " ".join(printable(text).split())
    assert printable(text) in blocks, "a node id is shown exactly"
    assert words in blocks, "a notice keeps every word"


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from([*"\\|`*_<>()[]!&#:;.,-+~$@ \n1a", "www"]), max_size=12))
def test_any_punctuation_stays_text(pieces):
    assert_stays_text("".join(pieces) + " x")


@pytest.mark.parametrize("limit", [-1, 0, 40, 200, 1000, 2500])
def test_a_cut_keeps_the_start_and_leaves_nothing_open(limit):
    document = markdown(typical(), limit)
    assert len(document.encode()) <= max(limit, 0)
    assert bool(document) == (limit >= 200)
    assert markdown(typical()).startswith(document.removesuffix("\n_The rest did not fit._\n"))
    assert document.count("<details>") == document.count("</details>")


def test_the_default_limit_is_githubs():
    failures = [Failure(f"t{n}", "call", f"c{n}", message="显" * 400) for n in range(1000)]
    assert 1000 * 1024 < len(markdown(healthy(*failures)).encode()) <= 1024 * 1024
