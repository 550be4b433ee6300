"""Users' record files: the forms that load, and a clear error for the rest."""

import json
import os

import pytest

from pytest_gpuenv import RecordError
from pytest_gpuenv.knowledge import load_catalog

SHORT = 'id = "jam"\nregex = "widget jammed"\nworkarounds = ["Clean it. 清洁"]\n'
DATA = {"id": "jam", "regex": "widget jammed", "workarounds": [{"action": "Clean it. 清洁"}]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.toml", SHORT),
        ("A.TOML", SHORT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.toml", SHORT.replace("\n", "\r")),
        ("a.toml", SHORT.encode("utf-16")),
        ("a.toml", f"\ufeff{SHORT}".encode("utf-16-be")),
        ("a.toml", f'[[records]]\nid = "other"\n[[records]]\n{SHORT}'),
        ("a.toml", f"{SHORT}# {'[' * 40}\nnote = '''{'{.' * 40}'''\nmore = \"\\\"{'[' * 40}\""),
        ("a.json", DATA),
        ("a.json", [{"id": "other"}, {**DATA, "colour": {"of": [1.5] * 40}}]),
        ("a.json", json.dumps(DATA, ensure_ascii=False).encode("utf-16")),
    ],
)
def test_forms_that_load(write, name, content):
    (match,) = load_catalog([write(name, content)]).match("widget jammed")
    assert (match.id, match.workarounds[0].action) == ("jam", "Clean it. 清洁")


def test_a_folder_is_read_at_any_depth_and_later_files_win(write, tmp_path):
    write("a.json", {**DATA, "title": "First"})
    write("b/c.json", {**DATA, "title": "Second"})
    for other in ("README.md", "._a.json", ".git/config.toml"):
        write(other, "not a record")
    assert load_catalog([tmp_path]).advise("jam").title == "Second"


def refusal(*paths):
    with pytest.raises(RecordError) as error:
        load_catalog(paths)
    return str(error.value)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"id": None}, "id: this field is required"),
        ({"id": "a; reboot"}, "id: use at most 200 letters"),
        ({"title": 3}, "title: expected a string, found a number"),
        ({"regex": ["fine", "(open"]}, "regex[1]: not a valid pattern: missing )"),
        ({"regex": "jam|"}, "regex: the pattern matches the empty string"),
        ({"regex": "a" * 2001}, "regex: the pattern is longer than 2000"),
        ({"regex": "((a{999}){999}){999}"}, "regex: the pattern's repeats multiply"),
        ({"regex": "(?x)((a{999}) {9 99}) #(\n{999}"}, "regex: the pattern's repeats multiply"),
        ({"regex": "(" * 900 + "a" + ")" * 900}, "regex: not a valid pattern"),
        ({"unless": [{}]}, "unless[0]: expected a string, found a table"),
        ({"error_code": True}, "error_code: expected a string, found true or false"),
        ({"blame": "me"}, "blame: 'me' is not one of environment, resources, code, unknown"),
        ({"priority": 101}, "priority: must be between 0 and 100"),
        ({"priority": float("nan")}, "priority: must be between 0 and 100"),
        ({"workarounds": [{"how": "x"}]}, "workarounds[0].action: this field is required"),
        ({"workarounds": [None]}, "workarounds[0]: expected a table, found null"),
        (
            {"dead_ends": [{"action": "a", "fail_rate": "high"}]},
            "dead_ends[0].fail_rate: expected a number, found a string",
        ),
        (
            {"candidates": [{"summary": "a", "condition": "text:/[/"}]},
            "candidates[0].condition: not a valid pattern",
        ),
        ({"transition_graph": []}, "transition_graph: expected a table, found a list"),
        ({"os_specific": {"\x1b[2J": 1}}, "os_specific.\\x1b[2J: expected a table"),
    ],
)
def test_a_bad_field_is_named(write, fields, message):
    path = write("bad.json", {**DATA, **fields})
    assert refusal(path).startswith(f"{path}: {message}")


BAD_FILES = {
    "json": ("a.json", '{"id": "jam",\n}', "not valid JSON: "),
    "toml": ("a.toml", 'id = "jam"\nregex = "\\d"', "(at line 2"),
    "pasted": ("a.toml", 'id =\xa0"jam"', "column 5); the file has no-break spaces"),
    "empty": ("a.toml", "", "id: this field is required"),
    "scalar": ("a.json", "7", "expected a table, found a number"),
    "second": ("a.json", [DATA, {}], "record 2: id: this field is required"),
    "suffix": ("a.yaml", "id: jam", "must end in .toml or .json"),
    "encoding": ("a.toml", b'id = "a"\ntitle = "caf\xe9"', "line 2 is not valid utf-8"),
    "size": ("a.json", b" " * (2**20 + 1), "larger than the limit of 1 MiB"),
    "arrays": ("a.json", "[" * 500_000, "nested deeper than the limit of 16"),
    "tables": ("a.toml", "a = " + "{b = " * 17, "nested deeper than the limit of 16"),
    "keys": ("a.toml", '"a".' * 200_000 + "b = 1", "nested deeper than the limit of 16"),
    "quotes": ("a.toml", '"""\\' * 200_000, "not valid TOML"),
}


@pytest.mark.parametrize(("name", "content", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_named(write, name, content, message):
    path = write(name, content)
    assert refusal(path).startswith(str(path))
    assert message in refusal(path)


def test_bad_paths(tmp_path):
    assert "no .toml or .json file" in refusal(tmp_path)
    assert "gone.toml: cannot be read: No such file" in refusal(tmp_path / "gone.toml")
    assert "cannot be read" in refusal(tmp_path / ("x" * 5000))
    assert "not a valid path" in refusal(tmp_path / "a\0.toml")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.toml")
    assert "not a regular file" in refusal(tmp_path)


def test_a_hooks_record_is_named_by_its_position():
    with pytest.raises(RecordError, match="pytest_gpuenv_records, record 2: id: this field"):
        load_catalog(extra=[DATA, {}])


RUNAWAY = "(a|aa)+b$"


@pytest.mark.parametrize(
    "fields",
    [
        {"regex": RUNAWAY},
        {"unless": RUNAWAY},
        {"workarounds": [{"action": "a", "condition": f"text:/{RUNAWAY}/"}]},
    ],
)
def test_a_runaway_pattern_is_cut_off_and_named_once(catalog_with, fields):
    catalog = catalog_with(**fields)
    text = f"widget jammed {'a' * 80}!b\nCUDA error: out of memory"
    for _ in range(3):
        assert "out-of-memory" in [match.id for match in catalog.match(text)]
    (notice,) = catalog.notices
    assert f"/{RUNAWAY}/ of jam ran too long" in notice


def test_a_pattern_that_is_slow_on_every_line_is_cut_off_too(catalog_with):
    catalog = catalog_with(regex=RUNAWAY)
    assert catalog.match(f"{'a' * 21}!b\n" * 5000) == []
    assert len(catalog.notices) == 1
