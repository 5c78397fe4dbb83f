"""A regression as JUnit XML: a suite for each design, and a case for each seed."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

from kvloom.flows.regress.result import DesignCoverage, Run
from kvloom.spec.files.write import write_text

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


def write_junit(path: Path, designs: Sequence[DesignCoverage], runs: Sequence[Run]) -> Path:
    root = ElementTree.Element("testsuites", _totals(runs), name="kvloom regress")
    for design in designs:
        own = [run for run in runs if run.design == design.design]
        suite = ElementTree.SubElement(root, "testsuite", _totals(own), name=design.design)
        properties = ElementTree.SubElement(suite, "properties")
        for kind, share in asdict(design.coverage).items():
            if share is not None:
                ElementTree.SubElement(
                    properties, "property", name=f"{kind}_coverage", value=f"{share:.4f}"
                )
        for run in own:
            case = ElementTree.SubElement(
                suite,
                "testcase",
                classname=run.design,
                name=f"seed {run.seed}",
                time=f"{run.seconds:.3f}",
            )
            if run.problem:
                kind = "error" if run.could_not_run else "failure"
                ElementTree.SubElement(
                    case, kind, message=run.problem
                ).text = f"replay: {run.replay}"
    ElementTree.indent(root)
    return write_text(path, _NOT_XML.sub("?", ElementTree.tostring(root, "unicode")) + "\n")


def _totals(runs: Sequence[Run]) -> dict[str, str]:
    errors = sum(run.could_not_run for run in runs)
    failures = sum(run.problem is not None for run in runs) - errors
    seconds = f"{sum(run.seconds for run in runs):.3f}"
    return {
        "tests": str(len(runs)),
        "failures": str(failures),
        "errors": str(errors),
        "time": seconds,
    }
