import json

import pytest

from benchmark import zoo
from benchmark.report import Report
from tensmith.cli.errors import CommandError


def test_suites_expand_in_order_without_repeats():
    assert zoo.select(["vit", "batch8", "minilm_b8"]) == ["vit", "resnet50_b8", "minilm_b8"]


def test_an_unknown_model_is_refused():
    with pytest.raises(CommandError, match="unknown model or suite: typo"):
        zoo.select(["vit", "typo"])


def test_a_report_shows_figures_gaps_and_failures():
    report = Report({"threads": 2}, failures=["c: wrong outputs"])
    table = report.table("Latency")
    table.rows["a"] = {"ms": 1234.5, "speedup": 1.0, "error": 2e-6}
    table.rows["b"] = {"ms": 0.0123, "speedup": 4.0}
    table.add_geometric_mean("speedup")
    assert report.markdown().splitlines() == [
        "threads: 2",
        "",
        "### Latency",
        "",
        "|                |     ms | speedup |   error |",
        "| -------------- | -----: | ------: | ------: |",
        "| a              |   1234 |    1.00 | 2.0e-06 |",
        "| b              | 0.0123 |    4.00 |         |",
        "| geometric mean |        |    2.00 |         |",
        "",
        "FAILED c: wrong outputs",
    ]
    assert json.loads(report.json())["tables"]["Latency"]["b"] == {"ms": 0.0123, "speedup": 4.0}
