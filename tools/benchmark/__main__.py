"""The benchmark's command line: `python -m benchmark` in tools/, or `nox -s bench --`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer

from benchmark import contests, direct, exports, zoo
from benchmark.ceiling import against_the_ceiling
from benchmark.chart import draw
from benchmark.contests import Settings
from benchmark.operators import against_onnx_runtime
from benchmark.report import Report
from tensmith.cli.errors import reporting_errors

Names = Annotated[list[str] | None, Argument(help=f"Models, or suites: {', '.join(zoo.SUITES)}.")]
Threads = Annotated[int, Option(min=1, help="For every engine.")]
Target = Annotated[str, Option(help="What Tensmith compiles for.")]
Rounds = Annotated[int, Option(min=1, help="How many turns each engine gets.")]
Json = Annotated[Path | None, Option(help="Also write the results here, as JSON.")]
Markdown = Annotated[Path | None, Option(help="Also write the tables here.")]

app = Typer(
    help="Measure Tensmith beside its peers. Run nothing else meanwhile.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def race(
    names: Names = None,
    threads: Threads = 2,
    target: Target = "native",
    precision: Annotated[
        Literal["float32", "bfloat16"], Option(help="ONNX Runtime stays in float32.")
    ] = "float32",
    rounds: Rounds = 7,
    peers_only: Annotated[bool, Option("--peers-only", help="Leave Tensmith out.")] = False,
    json: Json = None,
    markdown: Markdown = None,
    chart: Annotated[Path | None, Option(help="Also draw the speeds here, as SVG or PNG.")] = None,
) -> None:
    """Race ONNX Runtime and OpenVINO, by default on the nine models."""
    chosen, settings = zoo.select(names or ["nine"]), Settings(threads, target, precision)
    report = contests.against_peers(chosen, settings, rounds, peers_only=peers_only)
    if chart:
        draw(report.tables[0], chart)
    _publish(report, json, markdown)


@app.command()
def compile(
    names: Names = None,
    threads: Threads = 2,
    target: Target = "native",
    json: Json = None,
    markdown: Markdown = None,
) -> None:
    """Compile cold beside torch.compile, by default ResNet-50 and BERT."""
    chosen = zoo.select(names or ["resnet50", "bert_s128"])
    _publish(contests.against_torch_compile(chosen, Settings(threads, target)), json, markdown)


@app.command()
def symbolic(
    threads: Threads = 2,
    target: Target = "native",
    rounds: Rounds = 7,
    json: Json = None,
    markdown: Markdown = None,
) -> None:
    """Time one symbolic build of MiniLM against its static builds."""
    _publish(contests.symbolic_against_static(Settings(threads, target), rounds), json, markdown)


@app.command()
def ceiling(
    names: Names = None,
    threads: Threads = 2,
    target: Target = "native",
    json: Json = None,
    markdown: Markdown = None,
) -> None:
    """Measure a target's peak rate, and the share of it that models reach, by default the nine."""
    chosen = zoo.select(names or ["nine"])
    _publish(against_the_ceiling(chosen, Settings(threads, target)), json, markdown)


@app.command()
def dynamic(
    names: Annotated[list[str] | None, Argument(help=f"Of {', '.join(exports.EXPORTS)}.")] = None,
    threads: Threads = 2,
    target: Target = "native",
    rounds: Rounds = 5,
    json: Json = None,
    markdown: Markdown = None,
) -> None:
    """Compile real exports once, and race ONNX Runtime at several sizes."""
    chosen = names or list(exports.EXPORTS)
    _publish(exports.compiled_once(chosen, Settings(threads, target), rounds), json, markdown)


@app.command()
def operators(
    names: Annotated[
        list[str] | None, Argument(help="Parts of names of families or cases.")
    ] = None,
    threads: Threads = 2,
    target: Target = "native",
    quick: Annotated[bool, Option("--quick", help="Take two turns each, not seven.")] = False,
    json: Json = None,
    markdown: Markdown = None,
) -> None:
    """Time operators alone beside ONNX Runtime, by default all."""
    report = against_onnx_runtime(names or [""], Settings(threads, target), 2 if quick else 7)
    _publish(report, json, markdown)


@app.command()
def torch(
    names: Names = None,
    threads: Threads = 2,
    target: Target = "native",
    rounds: Rounds = 7,
    check: Annotated[bool, Option("--check", help="Only compare results with PyTorch's.")] = False,
    backend: Annotated[bool, Option("--backend", help="Race Tensmith's backend too.")] = False,
    json: Json = None,
    markdown: Markdown = None,
) -> None:
    """Compile modules directly, and race them through ONNX, eager and under torch.compile."""
    chosen, settings = zoo.select(names or ["modules"]), Settings(threads, target)
    if check:
        report = direct.against_eager(chosen, settings)
    else:
        report = direct.against_other_routes(chosen, settings, rounds, with_backend=backend)
    _publish(report, json, markdown)


@app.command()
def export(names: Names = None) -> None:
    """Export models to ONNX, by default all, and print where they are."""
    for name in zoo.select(names or zoo.SUITES):
        print(name, zoo.onnx_file(name))


def _publish(report: Report, json: Path | None, markdown: Path | None) -> None:
    print(report.markdown(), end="")
    for path, text in [(json, report.json()), (markdown, report.markdown())]:
        if path:
            path.write_text(text)
    raise Exit(1 if report.failures else 0)


if __name__ == "__main__":
    with reporting_errors():
        app(prog_name="benchmark")
