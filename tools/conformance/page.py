"""The manual's table of ONNX operators. `python -m conformance.page`, in tools/, rewrites it."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx

import conformance
from tensmith.frontends.onnx import CONVERTERS, schema

PATH = Path(__file__).parents[2] / "docs/onnx-coverage.md"
_HEADINGS = {
    "refused": "Refused by name",
    "random": "Drawing random numbers",
    "disputed": "Expecting what the specification does not give",
}


def _name(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}".lstrip(".")


def _outcomes() -> dict[str, Counter[str]]:
    """By operator. A case that is another's function body counts for that one's operator."""
    excuses, outcomes = conformance.excuse_by_case(), defaultdict[str, Counter[str]](Counter)
    models = {case.name: case.model for case in conformance.cases() if case.model}
    for name, model in models.items():
        node = models.get(name.partition("_expanded")[0], model).graph.node[-1]
        outcome = excuses[name].kind if name in excuses else "right"
        outcomes[_name(node.domain, node.op_type)][outcome] += 1
    return outcomes


def _rows(outcomes: dict[str, Counter[str]]) -> Iterator[str]:
    described = {_name(x.domain, x.name): x for x in onnx.defs.get_all_schemas()}
    for name, x in sorted(described.items(), key=lambda item: (item[1].domain, item[0])):
        found = schema.find(x.domain, x.name, x.since_version)
        has_body = found is not None and found.has_body
        how = "converter" if name in CONVERTERS else "function body" if has_body else "refused"
        counts = outcomes[name]
        yield f"| {name} | {how} | {counts['right']} of {counts.total()} |"


def _paragraph(text: str, first: str = "") -> str:
    indent = " " * len(first)
    return textwrap.fill(
        text, 100, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
    )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def text() -> str:
    outcomes = _outcomes()
    total = sum(outcomes.values(), Counter[str]())
    others = [name for name in sorted(CONVERTERS) if not onnx.defs.has(*name.rpartition(".")[::-2])]
    parts = [
        "# ONNX coverage",
        _paragraph(
            f"Of the {total.total():,} node cases of onnx {onnx.__version__}, {total['right']:,} "
            f"({total['right'] / total.total():.1%}) are right at the suite's own tolerances, both "
            "as they are and with their shape arguments made constant. The tests hold every case "
            "to what this page says, and `python -m conformance.page` in `tools/` writes it."
        ),
    ]
    for kind, heading in _HEADINGS.items():
        chosen = [x for x in conformance.excuses() if x.kind == kind]
        items = [_paragraph(f"{x.reason} {_listed(x.cases)}.", "- ") for x in chosen]
        parts += [f"## {heading}: {total[kind]} cases", "\n".join(items)]
    parts += [
        "## Standard operators",
        "\n".join(["| Operator | Compiled by | Cases right |", "|---|---|--:|", *_rows(outcomes)]),
        "## ONNX Runtime's operators",
        _paragraph(f"{_listed(name.removeprefix('com.microsoft.') for name in others)}."),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PATH.write_text(text())
