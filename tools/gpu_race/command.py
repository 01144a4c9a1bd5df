"""The race's command line."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from gpu_race import rows
from tensmith import compiler
from tensmith.cli.errors import CommandError, reporting_errors


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python tools/gpu_race",
        description="Checks the results of the CUDA target, and races it against PyTorch.",
    )
    add = parser.add_argument
    add("rows", nargs="*", help="parts of the names of rows, such as bert or gemm-int8")
    add("--target", default="cuda", help="beside any other kind, PyTorch runs on the CPU")
    add(
        "--without",
        action="append",
        default=[],
        choices=rows.PYTORCH_MODES,
        help="leave out one of PyTorch's modes; may be repeated",
    )
    add("--profile", action="store_true", help="also time each of Tensmith's kernels")
    add("--tiny", action="store_true", help="shrink every row, to try the command out")
    add("--rounds", type=int, default=5, help="how many turns each engine gets")
    add("--patience", type=float, default=240, help="the seconds that a compile may take")
    add("--folder", type=Path, help="keep the exported networks here, and reuse them")
    add("--markdown", type=Path, help="also write the tables here")
    return parser


def main() -> None:
    options = _parser().parse_args()
    with reporting_errors(), tempfile.TemporaryDirectory(prefix="gpu-race-") as scratch:
        chosen = rows.select(options.rows, tiny=options.tiny)
        if options.rounds < 1:
            raise CommandError("--rounds must be at least 1")
        device = "cuda" if compiler.resolve_target(options.target).kind == "cuda" else "cpu"
        try:
            import torch

            from gpu_race.engines import Setting
            from gpu_race.race import Rules, race
        except ModuleNotFoundError as error:
            raise CommandError(f"the race needs {error.name}; install it with pip") from error
        if device == "cuda" and not torch.cuda.is_available():
            raise CommandError("PyTorch finds no CUDA GPU; without one, try --tiny --target opencl")
        (folder := options.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        if device != "cuda":
            options.without.append("graph")
            chosen = [row for row in chosen if row.precision != "tf32"]
        rules = Rules(options.without, options.rounds, options.patience, options.profile)
        report = race(chosen, Setting(options.target, device, folder), rules)
        print(report.markdown(), end="")
        if options.markdown:
            options.markdown.write_text(report.markdown(), encoding="utf-8")
    raise SystemExit(1 if report.failures else 0)
