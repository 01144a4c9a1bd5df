"""`python -m conformance --target opencl` runs the node cases, and prints each that is wrong."""

from __future__ import annotations

import argparse
import re
import sys
from collections import Counter

import conformance
from conformance.checks import check


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--target", default="native", help="a name or JSON")
    parser.add_argument("--verbose", action="store_true", help="name each case before it runs")
    arguments = parser.parse_args()
    excuses, verdicts, reasons = conformance.excuse_by_case(), Counter[str](), Counter[str]()
    for case in conformance.cases():
        if not re.search(arguments.pattern, case.name):
            continue
        if arguments.verbose:
            print(case.name, flush=True)
        faults, on_host = check(case, arguments.target)
        reasons.update(on_host)
        if faults:
            print(*faults, sep="\n", flush=True)
        right = "right with kernels on the CPU" if on_host else "right"
        verdicts["wrong" if faults else "excused" if case.name in excuses else right] += 1
    for reason, count in reasons.most_common():
        print(f"{count} on the CPU: {reason}")
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return int("wrong" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
