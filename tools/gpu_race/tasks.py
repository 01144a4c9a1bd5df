"""What the race asks of a worker, which holds the engines of one row between tasks."""

from __future__ import annotations

import logging
import math
import os
import platform
import warnings
from importlib.metadata import version

import torch

from gpu_race.engines import ENGINES, Call, Engine, Setting, Tensmith, reference
from gpu_race.rows import Row
from tensmith.cli.race import median_latency
from tensmith.runtime import KernelTime

_THREADS = 4
_TURN_SECONDS = 0.08

_engines: dict[str, Engine] = {}
_calls: dict[str, Call] = {}


def enter(device: str) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(min(_THREADS, os.cpu_count() or 1))
    torch.backends.cudnn.benchmark = True
    torch.zeros(1, device=device)


def machine(device: str) -> dict[str, str]:
    libraries = {name: version(name) for name in ("tensmith", "llvmlite", "onnx")}
    found = {"python": platform.python_version(), **libraries, "torch": str(torch.__version__)}
    if device != "cuda":
        return found
    cudnn = str(torch.backends.cudnn.version())
    return {"gpu": torch.cuda.get_device_name(), **found, "cudnn": cudnn}


def prepare(name: str, row: Row, setting: Setting) -> None:
    _engines[name] = ENGINES[name](row, setting)


def start(name: str) -> float:
    """The error of the first call."""
    with torch.inference_mode():
        call = _engines[name].start()

    def synchronized() -> object:
        result = call()
        torch.cuda.synchronize()
        return result

    _calls[name] = synchronized if _engines[name].setting.device == "cuda" else call
    return error(name)


def error(name: str) -> float:
    """The relative L2 error of one more call: infinite if it has the wrong shape, or a NaN."""
    engine = _engines[name]
    with torch.inference_mode():
        actual, expected = _calls[name]().double(), reference(engine.row, engine.setting)
        if actual.shape != expected.shape or not actual.isfinite().all():
            return math.inf
        return float((actual - expected).norm() / expected.norm())


def turn(name: str) -> float:
    with torch.inference_mode():
        return median_latency(_calls[name], _TURN_SECONDS)


def profile() -> list[KernelTime]:
    engine = _engines["tensmith"]
    assert isinstance(engine, Tensmith)
    names = [spec.name for spec in engine.model.inputs]
    return engine.model.profile(dict(zip(names, engine.inputs, strict=True)), repeat=20)
