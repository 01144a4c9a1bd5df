"""The command line: `python -m keras_models` in tools/."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option, Typer

from benchmark import cold
from benchmark.contests import Settings, attempt, build, check, new_report
from benchmark.report import Report
from keras_models import zoo
from keras_models.peers import LiteRt, Xla
from tensmith import compiler
from tensmith.cli.errors import reporting_errors
from tensmith.cli.race import race, relative_error

Names = Annotated[list[str] | None, Argument(help=f"Of {', '.join(zoo.NAMES)}; by default all.")]

_LEAST_SIGNAL = 1e-2

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command("check")
def check_models(names: Names = None) -> None:
    """Compare each model with Keras: as an object, a SavedModel and a .tflite file."""
    import keras

    report = new_report(settings := Settings(2, "native"))
    table = report.table("Relative L2 error against Keras")
    for name in _chosen(names):
        with attempt(report, name):
            folder, row = zoo.folder(name), table.rows.setdefault(name, {})
            model = keras.saving.load_model(folder / zoo.FILES["keras"], compile=False)
            x, other = (zoo.inputs(name, seed)["x"] for seed in (2, 3))
            expected = [model(x, training=False).numpy()]
            for form, file in zoo.FILES.items():
                compiled = compiler.compile(model if form == "keras" else folder / file, threads=2)
                row[form] = check([compiled(x)], expected, settings)
            row["another input"] = relative_error([model(other, training=False).numpy()], expected)
            if row["another input"] < _LEAST_SIGNAL:
                raise ValueError("its output hardly depends on its input, so a match shows little")
    _publish(report)


@app.command("race")
def race_models(
    names: Names = None,
    threads: Annotated[int, Option(min=1, help="For every engine.")] = 2,
    rounds: Annotated[int, Option(min=1, help="How many turns each engine gets.")] = 5,
) -> None:
    """Race TensorFlow with XLA and LiteRT with XNNPACK, at a batch of one."""
    report = new_report(settings := Settings(threads, "native"))
    table = report.table("Latency (ms)")
    for name in _chosen(names):
        with attempt(report, name), tempfile.TemporaryDirectory() as scratch:
            folder, inputs = zoo.folder(name), zoo.inputs(name)
            saved = folder / zoo.FILES["SavedModel"]
            ours, _ = build(saved, cold.shapes_of(inputs), settings, Path(scratch))
            peers = {
                "xla": Xla(saved, threads),
                "litert": LiteRt(folder / zoo.FILES["tflite"], threads),
            }
            results = race({"tensmith": ours, **peers}, inputs, rounds)
            row = table.rows[name] = {engine: 1e3 * r.latency for engine, r in results.items()}
            row["speedup"] = min(row[peer] for peer in peers) / row["tensmith"]
            outputs = results["tensmith"].outputs
            row["error"] = max(check(outputs, results[peer].outputs, settings) for peer in peers)
    table.add_geometric_mean("speedup")
    _publish(report)


def _chosen(names: list[str] | None) -> list[str]:
    if unknown := set(names or ()) - set(zoo.NAMES):
        raise BadParameter(f"there is no model {min(unknown)}; choose from {', '.join(zoo.NAMES)}")
    return names or list(zoo.NAMES)


def _publish(report: Report) -> None:
    print(report.markdown(), end="")
    raise Exit(1 if report.failures else 0)


if __name__ == "__main__":
    with reporting_errors():
        app(prog_name="keras_models")
