"""Prints "PASSED FAILED SKIPPED SKIPPED_FOR_GPU" for Meson's testlog.json or pytest's JUnit XML."""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

CHECK_SUMMARY = re.compile(r"^\d+%: Checks: (\d+), Failures: (\d+), Errors: (\d+)$", re.MULTILINE)


def count_suite(suite):
    """Meson sees one test in each Check program, so the count comes from Check's own summary."""
    if suite["result"] == "SKIP":
        return Counter(skipped=1)
    summaries = CHECK_SUMMARY.findall(suite["stdout"])
    total, failures, errors = map(int, summaries[-1]) if summaries else (0, 0, 0)
    counts = Counter(passed=total - failures - errors, failed=failures + errors)
    if not counts["failed"] and (suite["result"] != "OK" or not total):
        counts["failed"] = 1
    return counts


def count_meson(path):
    suites = map(json.loads, path.read_text().splitlines())
    return sum(map(count_suite, suites), Counter())


def outcome(case):
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    if "skipped" not in tags:
        return "passed"
    return "no gpu" if "needs a GPU" in case.find("skipped").get("message", "") else "skipped"


def count_pytest(path):
    return Counter(map(outcome, ElementTree.parse(path).iter("testcase")))


if __name__ == "__main__":
    report = Path(sys.argv[1])
    counts = count_pytest(report) if report.suffix == ".xml" else count_meson(report)
    print(
        counts["passed"], counts["failed"], counts["skipped"] + counts["no gpu"], counts["no gpu"]
    )
