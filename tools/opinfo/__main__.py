"""`python -m opinfo` in tools/: counts the samples that are right, refused and wrong."""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import torch

from opinfo.checks import judge
from opinfo.samples import OPERATORS, samples_of

_PAGE = Path(__file__).parents[2] / "docs" / "pytorch-coverage.md"
_MOST = {"float32": 4, "int64": 1, "bool": 1}
"""How many samples of each operator are taken by default, for each type."""
_KINDS = ("right", "refused", "wrong")


def _page(counts: Mapping[tuple[str, str], Counter[str]]) -> str:
    def total(name: str = "", dtype: str = "") -> Counter[str]:
        chosen = [key for key in counts if name in ("", key[0]) and dtype in ("", key[1])]
        return sum((counts[key] for key in chosen), Counter())

    def row(title: str, found: Counter[str]) -> str:
        return f"| {title} | {' | '.join(str(found[kind]) for kind in _KINDS)} |"

    groups: dict[str, list[str]] = {
        "All right": [],
        "Partly refused": [],
        "Refused": [],
        "Wrong": [],
    }
    for name in sorted({name for name, _ in counts}):
        found = total(name)
        title = (
            "Refused"
            if not found["right"]
            else "Partly refused"
            if found["refused"]
            else "All right"
        )
        groups["Wrong" if found["wrong"] else title].append(f"`{name}`")
    taken = ", ".join(f"{most} of {dtype}" for dtype, most in _MOST.items())
    lines = [
        "# PyTorch operator coverage",
        "",
        "`python -m opinfo --publish` in `tools/` writes this page, here with PyTorch",
        f"{torch.__version__}. Of each operator's OpInfo samples it takes a seeded few: up to",
        f"{taken}. A float must be within 1e-4 of PyTorch's, and anything else",
        "equal. A sample that PyTorch cannot trace counts as refused, and a crash as wrong.",
        "So that results can be compared, random operators are refused here, those that give",
        "unwritten memory are left out, and of `topk` only the values count.",
        "",
        "| Samples | Right | Refused | Wrong |",
        "|---|--:|--:|--:|",
        *(row(dtype, total(dtype=dtype)) for dtype in _MOST),
        row("all", total()),
    ]
    for title, names in groups.items():
        lines += ["", f"## {title}: {len(names)} operators", "", ", ".join(names)] * bool(names)
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(prog="opinfo", description=__doc__)
    parser.add_argument("pattern", nargs="?", default=".*", help="a regular expression for names")
    parser.add_argument("--dtype", action="append", help=f"by default {', '.join(_MOST)}")
    parser.add_argument("--most", type=int, help="samples for each operator and type")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="also say why each is refused")
    parser.add_argument("--record", type=Path, help="a file of counts, which this run updates")
    parser.add_argument("--publish", action="store_true", help=f"write docs/{_PAGE.name}")
    given = parser.parse_args()
    if given.publish and (
        given.dtype or given.most or (given.pattern != ".*" and not given.record)
    ):
        parser.error("--publish is for the default samples of all operators")
    torch.set_num_threads(1)
    counts: dict[tuple[str, str], Counter[str]] = {}
    names = [name for name in OPERATORS if re.fullmatch(given.pattern, name)]
    for dtype in given.dtype or _MOST:
        most = given.most or _MOST.get(dtype, 1)
        samples = (x for name in names for x in samples_of(name, dtype, most, given.seed))
        for sample, kind, reason in judge(samples):
            counts.setdefault((sample.operator, dtype), Counter())[kind] += 1
            if kind == "wrong" or (given.verbose and reason):
                print(kind, sample.label, " ".join(reason.split())[:300], flush=True)
    if given.record:
        earlier = json.loads(given.record.read_text()) if given.record.exists() else []
        counts = {(name, dtype): Counter(n) for name, dtype, n in earlier} | counts
        given.record.write_text(json.dumps([[*key, n] for key, n in counts.items()]))
    found = sum(counts.values(), Counter[str]())
    print(", ".join(f"{found[kind]} {kind}" for kind in _KINDS))
    if given.publish:
        _PAGE.write_text(_page(counts))
    return 1 if found["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
