"""What can be told about a library without loading it."""

import os
import random
import subprocess
import sys

import pytest

from pytest_gpuenv.installs import elf, loader, variables
from pytest_gpuenv.installs.missing import describe_missing
from pytest_gpuenv.model import Finding, Fix
from tests.install.miniature import compile_library

SPARC = b"\x02\x00"

SEARCH = "LD_LIBRARY_PATH"


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"version https://git-lfs", "is not an ELF library"),
        (lambda data: data[:40], "is cut short or corrupt (40 bytes)"),
        (lambda data: data[:5000], "is cut short (5,000 of at least"),
        (lambda data: data[:18] + SPARC + data[20:], "is built for another architecture (64-bit"),
        (lambda data: data[:4] + b"\x01" + data[5:], "is built for another architecture (32-bit"),
    ],
)
def test_damage(mini, change, state):
    path = mini.library("libnccl.so.2")
    assert elf.damage(path) is None
    path.write_bytes(change(path.read_bytes()))
    assert elf.damage(path).startswith(state)
    assert describe_missing(str(path), mini.machine()) == f"{path} {elf.damage(path)}"


def test_a_cut_that_the_loader_does_not_notice_is_no_damage(mini):
    path = mini.library("libnccl.so.2")
    path.write_bytes(path.read_bytes()[:-100])
    subprocess.run([sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(path)!r})"], check=True)
    assert elf.damage(path) is None


def test_a_sound_library_does_not_depend_on_the_insides_of_pyelftools(mini, monkeypatch):
    monkeypatch.delattr("elftools.elf.elffile.ELFFile._get_segment_header", raising=False)
    monkeypatch.delattr("elftools.elf.elffile.ELFFile._get_section_header", raising=False)
    path = mini.library("libtorch_cuda.so")
    assert elf.damage(path) is None
    asked = elf.dynamic(path)
    assert (asked.soname, asked.needed[:2]) == (path.name, ("libcudnn.so.9", "libnccl.so.2"))
    assert (asked.rpath, asked.runpath[0]) == ((), f"{path.parent}/../../nvidia/cudnn/lib")


def test_no_mangled_header_makes_the_readers_raise(mini, tmp_path):
    sound, chance = mini.library("libtorch_cuda.so").read_bytes(), random.Random(0)
    for number in range(200):
        data = bytearray(sound)
        for _ in range(8):
            data[chance.randrange(4, 400)] = chance.choice([0, 0x7F, 0xFF])
        (path := tmp_path / f"lib{number}.so").write_bytes(data)
        elf.damage(path)
        elf.dynamic(path)


def test_a_pipe_is_not_opened(mini, tmp_path):
    os.mkfifo(pipe := tmp_path / "libpipe.so")
    assert describe_missing(str(pipe), mini.machine()) == f"{pipe} is not a regular file"


def test_dangling_link(mini, tmp_path):
    (tmp_path / "libcudnn.so.7").symlink_to("libcudnn.so.7.0.3")
    said = describe_missing("libcudnn.so.7", mini.machine(LD_LIBRARY_PATH=tmp_path))
    assert said == f"{tmp_path}/libcudnn.so.7 is a dangling link to libcudnn.so.7.0.3"


def test_another_major_is_there_instead(mini):
    there = mini.library("libcudnn.so.9")
    wanted = there.with_name("libcudnn.so.5")
    said = describe_missing(str(wanted), mini.machine())
    assert said == f"{wanted} does not exist; there is only {there}"


def test_library_outside_the_search_path(mini, tmp_path):
    folder = compile_library(tmp_path / "cuda/lib64/libcuwhat.so.1", "").parent
    said = describe_missing("libcuwhat.so.1", mini.machine(CUDA_HOME=folder.parent))
    assert said == f"libcuwhat.so.1 is not on the search path; there is one in {folder}"


def test_dependency_that_does_not_load(mini, tmp_path):
    needed = compile_library(tmp_path / "libneeded.so.1", "")
    path = compile_library(tmp_path / "libcudnn.so.7", "", needed)
    assert describe_missing(str(path), mini.machine()) is None
    needed.write_bytes(b"")
    said = describe_missing(str(path), mini.machine())
    assert said == f"{path} is there, but needs libneeded.so.1: {needed} is empty"


@pytest.mark.parametrize("name", ["", "a\0b", "x" * 5000, "/" + "x" * 5000, "lib[*.so", "/", "**"])
def test_any_name_gives_one_line_or_none(mini, name):
    assert "\n" not in (describe_missing(name, mini.machine()) or "")


def test_dropping_covers_every_entry_that_leads_to_the_file(mini, tmp_path):
    path = mini.root / "old/nccl/libnccl.so.2"
    (tmp_path / "alias").symlink_to(path.parent)
    search = f"{path.parent}:/keep:{tmp_path}/alias"
    case = mini.machine(LD_PRELOAD=f"libm.so.6 {path}", LD_LIBRARY_PATH=search)
    fix = variables.drop_entry_fix(path, case)
    assert fix.environment == {"LD_PRELOAD": "libm.so.6", "LD_LIBRARY_PATH": "/keep"}
    assert variables.drop_entry_fix(mini.library("libcudnn.so.9"), case) is None


def test_provenance_reads_a_version_from_the_files_name(mini, tmp_path):
    real = compile_library(tmp_path / "libcuda.so.1", "").rename(tmp_path / "libcuda.so.580.95.05")
    (tmp_path / "libcuda.so.1").symlink_to(real)
    said = loader.provenance(real, mini.machine(LD_LIBRARY_PATH=tmp_path))
    assert said == f"{real} (no known package, version 580.95.05; found by LD_LIBRARY_PATH)"


@pytest.mark.parametrize(
    ("changes", "joined"),
    [
        ([{SEARCH: "/keep"}, {SEARCH: "/old:/keep:/new"}], {SEARCH: "/keep:/new"}),
        ([{SEARCH: "/wsl:/old;/keep"}, {SEARCH: "/keep"}], {SEARCH: "/wsl:/keep"}),
        (
            [{SEARCH: "/keep", "LD_PRELOAD": "b"}, {SEARCH: "/old"}, {"LD_PRELOAD": "a"}],
            {SEARCH: None, "LD_PRELOAD": None},
        ),
    ],
)
def test_no_findings_fix_undoes_anothers(mini, changes, joined):
    case = mini.machine(LD_LIBRARY_PATH="/old;/keep", LD_PRELOAD="a b")
    findings = [Finding("", "", "", (), (Fix("Do.", environment=each),)) for each in changes]
    for finding in variables.with_agreeing_fixes(findings, case):
        assert finding.fixes[0].environment == joined
