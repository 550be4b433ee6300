"""A JUnit file for a run that ended before pytest could start its own."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from pytest_gpuenv.model import Report
from pytest_gpuenv.output.files import write_bytes
from pytest_gpuenv.output.summary import summarize
from pytest_gpuenv.output.terminal import closing_summary
from pytest_gpuenv.text import printable


def write_junit(path: Path, report: Report) -> None:
    root = Element("testsuites")
    counts = {"tests": "1", "errors": "1", "failures": "0", "skipped": "0"}
    suite = SubElement(root, "testsuite", counts, name="pytest", time="0")
    name = printable(report.failures[0].nodeid) if report.failures else "preflight"
    case = SubElement(suite, "testcase", classname="gpuenv", name=name, time="0")
    error = SubElement(case, "error", message=printable(summarize(report).headline))
    error.text = "\n".join(line.text for line in closing_summary(report, 100))
    write_bytes(path, tostring(root, encoding="utf-8", xml_declaration=True))
