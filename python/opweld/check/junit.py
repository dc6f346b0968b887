"""A report as JUnit XML: a suite for each operator and engine, a test for each kernel and probe."""

from __future__ import annotations

import itertools
import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opweld.check.render import describe_failure
from opweld.check.report import Report


def junit(report: Report) -> str:
    root = Element("testsuites", name="opweld check", time=f"{report.seconds:.2f}")
    for (operator, engine), group in itertools.groupby(
        report.results, lambda r: (r.operator, r.engine)
    ):
        results = list(group)
        statuses = [result.status for result in results]
        suite = SubElement(
            root,
            "testsuite",
            name=f"{operator}.{engine}",
            tests=str(len(results)),
            failures=str(statuses.count("failed")),
            skipped=str(statuses.count("skipped")),
        )
        for result in results:
            place = (operator, engine, result.device, result.kernel)
            test = SubElement(
                suite, "testcase", classname=".".join(place), name=result.probe or "all"
            )
            if result.status == "skipped":
                SubElement(test, "skipped", message=result.reason)
            for f in report.failures:
                if (f.operator, f.engine, f.device, f.kernel, f.probe) == (*place, result.probe):
                    node = SubElement(test, "failure", message=f.headline, type=f.cause)
                    node.text = describe_failure(f)
    indent(root)
    # XML has no way to hold the control characters that a dying kernel may print.
    return (
        re.sub(r"[\x00-\x08\x0b-\x1f]", "?", tostring(root, "unicode", xml_declaration=True)) + "\n"
    )
