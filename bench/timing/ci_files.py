"""A comparison as JUnit XML and as Markdown."""

import re
from pathlib import Path
from xml.etree import ElementTree

from cabinbench.bench.timing.results import CompareResult
from cabinbench.core.errors import InputError
from cabinbench.core.text import safe_text
from cabinbench.core.writing import check_writable, holds_mark

_MARKS = {"junit": '<testsuite name="cabinbench compare"', "markdown": "## cabinbench compare: "}


def check_ci_file(kind: str, file: Path) -> None:
    """Refuse a file that can't be written, or that holds anything but our own earlier output."""
    if file.exists() and not holds_mark(file, _MARKS[kind]):
        raise InputError(f"{file} holds something else; give --{kind} a new file")
    check_writable(file)


def as_junit(compared: CompareResult) -> str:
    """An inconclusive gate is an error: CI systems show a skipped test as green."""
    outcomes = [gate.outcome for gate in compared.gates]
    suite = ElementTree.Element("testsuite", name="cabinbench compare", tests=str(len(outcomes)))
    suite.set("failures", str(outcomes.count("fail")))
    suite.set("errors", str(outcomes.count("inconclusive")))
    for gate in compared.gates:
        case = ElementTree.SubElement(
            suite, "testcase", classname=safe_text(compared.candidate), name=safe_text(gate.name)
        )
        if gate.outcome != "pass":
            kind = "failure" if gate.outcome == "fail" else "error"
            ElementTree.SubElement(case, kind, type=gate.outcome, message=safe_text(gate.detail))
        ElementTree.SubElement(case, "system-out").text = safe_text(gate.detail)
    if compared.slowdowns:
        text = "\n".join(map(safe_text, compared.slowdowns))
        ElementTree.SubElement(suite, "system-out").text = text
    ElementTree.indent(suite)
    return ElementTree.tostring(suite, "unicode") + "\n"


def as_markdown(compared: CompareResult) -> str:
    names = f"{_escaped(compared.candidate)} against {_escaped(compared.baseline)}"
    lines = [_MARKS["markdown"] + compared.outcome, "", f"{names}. {_escaped(compared.method)}", ""]
    lines += ["| Gate | Outcome | Found |", "|---|---|---|"]
    lines += [
        f"| {_escaped(g.name)} | {g.outcome} | {_escaped(g.detail)} |" for g in compared.gates
    ]
    if compared.slowdowns:
        lines += ["", *(f"- {_escaped(line)}" for line in compared.slowdowns)]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$@])", r"\\\1", safe_text(text))
