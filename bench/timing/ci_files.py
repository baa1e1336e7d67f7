"""A comparison as JUnit XML and as Markdown."""

import re
from xml.etree import ElementTree

from cabinbench.bench.timing.results import Compared
from cabinbench.core.text import safe_text

MARKS = {"junit": '<testsuite name="cabinbench compare"', "markdown": "## cabinbench compare: "}


def as_junit(compared: Compared) -> str:
    """An inconclusive gate is an error: CI systems show a skipped test as green."""
    outcomes = [gate.outcome for gate in compared.gates]
    totals = {
        "tests": len(outcomes),
        "failures": outcomes.count("fail"),
        "errors": outcomes.count("inconclusive"),
    }
    suite = ElementTree.Element(
        "testsuite", {"name": "cabinbench compare"} | {k: str(n) for k, n in totals.items()}
    )
    for gate in compared.gates:
        case = ElementTree.SubElement(
            suite, "testcase", classname=safe_text(compared.candidate), name=safe_text(gate.name)
        )
        if gate.outcome != "pass":
            kind = "failure" if gate.outcome == "fail" else "error"
            ElementTree.SubElement(case, kind, type=gate.outcome, message=safe_text(gate.detail))
        ElementTree.SubElement(case, "system-out").text = safe_text(gate.detail)
    ElementTree.indent(suite)
    return ElementTree.tostring(suite, "unicode") + "\n"


def as_markdown(compared: Compared) -> str:
    names = f"{_escaped(compared.candidate)} against {_escaped(compared.baseline)}"
    lines = [MARKS["markdown"] + compared.outcome, "", f"{names}. {_escaped(compared.method)}", ""]
    lines += ["| Gate | Outcome | Found |", "|---|---|---|"]
    lines += [
        f"| {_escaped(g.name)} | {g.outcome} | {_escaped(g.detail)} |" for g in compared.gates
    ]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$@])", r"\\\1", safe_text(text))
