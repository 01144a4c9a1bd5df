"""The subcommands. Each imports what it needs when it runs, so that `--help` is quick."""

from __future__ import annotations

import io
import sys
import tempfile
import time
from collections.abc import Sequence
from enum import StrEnum
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from tensmith.cli.errors import CommandError, accessing, reporting_errors
from tensmith.cli.options import (
    ArchiveOption,
    InputOption,
    ModelArgument,
    PrecisionOption,
    ShapeOption,
    SignatureOption,
    TargetOption,
    ThreadsOption,
    check_destination,
    has_suffix,
    parse_shapes,
)

app = Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command and exits."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not suit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    with reporting_errors():
        app(arguments, prog_name="tensmith")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tensmith {version('tensmith')}")
        raise Exit


@app.callback()
def tensmith(
    _: Annotated[
        bool, Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compile trained models to native code, and run them."""


@app.command()
def compile(
    model: ModelArgument,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FILE", help="By default, the model's name with .tsm."),
    ] = None,
    shape: ShapeOption = None,
    signature: SignatureOption = None,
    target: TargetOption = None,
    precision: PrecisionOption = None,
    timings: Annotated[bool, Option("--timings", help="Show the time of each pass.")] = False,
) -> None:
    """Compile a source model to a .tsm file."""
    from tensmith.cli import models, reports

    models.require_source(model, "compile")
    output = output or models.default_output(model)
    check_destination(output, ".tsm")
    start = time.perf_counter()
    artifact, pass_seconds = models.build(
        model, models.Settings(parse_shapes(shape), signature, target, precision)
    )
    with accessing("write", output):
        artifact.save(output)
    if timings:
        reports.print_pass_times(pass_seconds)
    print(f"Wrote {output} for {artifact.target} in {time.perf_counter() - start:.1f} s")
    if artifact.device and (count := len(artifact.device.on_host)):
        print(f"Kernels that run on the CPU: {count}. `tensmith inspect` says which, and why.")


@app.command()
def run(
    model: ModelArgument,
    input: InputOption = None,
    archive: ArchiveOption = None,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FILE", help="Save the outputs by name, as a .npz file."),
    ] = None,
    shape: ShapeOption = None,
    signature: SignatureOption = None,
    target: TargetOption = None,
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
) -> None:
    """Run a model once, and summarise its outputs."""
    from tensmith.cli import arrays, containers, inputs, models, reports

    if shape:
        models.require_source(model, "run --shape")
    if output:
        check_destination(output, ".npz")
    given = arrays.read_inputs(input, archive)
    settings = models.Settings(parse_shapes(shape), signature, target, precision)
    loaded = models.load(model, settings, threads)
    results = loaded.run(inputs.restore(loaded.inputs, given))
    outputs = {spec.name: result for spec, result in zip(loaded.outputs, results, strict=True)}
    if output:
        arrays.write_npz(output, containers.spread(outputs.items()))
    reports.print_outputs(outputs)


class Peer(StrEnum):
    ONNXRUNTIME = "onnxruntime"


@app.command()
def bench(
    model: ModelArgument,
    against: Annotated[
        Peer | None, Option(help="Also time this engine, and compare the outputs.")
    ] = None,
    rounds: Annotated[int, Option(min=1, help="How many turns each engine gets.")] = 7,
    input: InputOption = None,
    archive: ArchiveOption = None,
    shape: ShapeOption = None,
    signature: SignatureOption = None,
    target: TargetOption = None,
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
) -> None:
    """Measure a model's latency. Inputs that are not given are made up."""
    from tensmith import compiler
    from tensmith.cli import arrays, engines, inputs, models, race, reports
    from tensmith.cli.console import stderr

    if against:
        models.require_source(model, "--against")
        if not has_suffix(model, ".onnx"):
            raise CommandError(f"--against {against} needs an ONNX model, and {model} is not one")
        if not find_spec(against):
            raise CommandError(f"--against {against} needs that package: pip install {against}")
    shapes, given = parse_shapes(shape), arrays.read_inputs(input, archive)
    loaded = models.load(model, models.Settings(shapes, signature, target, precision), threads)
    feed = inputs.complete(loaded.inputs, given, shapes)
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "model.tsm")
        loaded.save(saved)
        field: dict[str, engines.Engine] = {"tensmith": engines.Tensmith(saved, loaded.threads)}
        if against:
            field[against] = engines.OnnxRuntime(compiler.resolve(model), loaded.threads)
        with stderr.status("timing", refresh_per_second=2):
            results = race.race(field, feed, rounds)
    reports.print_race(results, loaded.threads)


@app.command()
def profile(
    model: ModelArgument,
    top: Annotated[int | None, Option(min=1, help="Show only this many, slowest first.")] = None,
    repeat: Annotated[int, Option(min=1, help="How many times to run the model.")] = 10,
    input: InputOption = None,
    archive: ArchiveOption = None,
    shape: ShapeOption = None,
    signature: SignatureOption = None,
    target: TargetOption = None,
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
) -> None:
    """Time each kernel of a model. Inputs that are not given are made up."""
    from tensmith.cli import arrays, inputs, models, reports

    shapes, given = parse_shapes(shape), arrays.read_inputs(input, archive)
    loaded = models.load(model, models.Settings(shapes, signature, target, precision), threads)
    feed = inputs.complete(loaded.inputs, given, shapes)
    reports.print_profile(loaded.profile(feed, repeat=repeat), top)


@app.command()
def inspect(
    model: ModelArgument,
    stage: Annotated[
        str | None,
        Option(
            "--stage",
            metavar="STAGE",
            help="Print the model after this stage instead: imported, optimized, fused, loops, "
            "scheduled, lowered, llvm or assembly.",
        ),
    ] = None,
    shape: ShapeOption = None,
    signature: SignatureOption = None,
    target: TargetOption = None,
    precision: PrecisionOption = None,
) -> None:
    """Show a model's inputs and outputs, or its IR at any stage."""
    from tensmith.cli import models, reports

    if shape:
        models.require_source(model, "inspect --shape")
    settings = models.Settings(parse_shapes(shape), signature, target, precision)
    if stage is None:
        artifact, _ = models.build(model, settings)
        reports.print_artifact(artifact)
    else:
        print(models.stage_text(model, stage, settings))
