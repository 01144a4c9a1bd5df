"""Real exports with dynamic shapes. Each is compiled once, and run at several sizes."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmark import cold, zoo
from benchmark.contests import Settings, attempt, new_report
from benchmark.report import Report
from tensmith.cli.engines import Inputs, OnnxRuntime, Tensmith
from tensmith.cli.race import race, relative_error

_RANDOM = np.random.default_rng(0)
_PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_KOKORO_FEATURES = (
    "/decoder/decoder/Unsqueeze_output_0",
    "/decoder/decoder/generator/LeakyRelu_output_0",
)
"""All that its vocoder is given: the pitch, of which it makes phases, and the decoder's result."""


@dataclass(frozen=True)
class Export:
    write: Callable[[Path], None]
    inputs: Callable[..., Inputs]
    sizes: Sequence[tuple[int, ...]]
    tolerance: float = 1e-4
    chaotic_outputs: int = 0
    """So many of the first outputs amplify rounding, and only their shapes are compared."""


def _write_published(repository: str, file: str, also: Sequence[str], path: Path) -> None:
    """A model from the hub, with some of its inner tensors as further outputs."""
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download(repository, file))
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, also))
    onnx.save(model, path)


def _piper_inputs(length: int) -> Inputs:
    return {
        "input": _RANDOM.integers(1, 150, (1, length)),
        "input_lengths": np.array([length]),
        "scales": np.array([0, 1, 0], np.float32),  # no noise, at the normal pace
    }


def _kokoro_inputs(length: int) -> Inputs:
    return {
        "input_ids": np.pad(_RANDOM.integers(43, 69, (1, length - 2)), [(0, 0), (1, 1)]),
        "style": _RANDOM.standard_normal((1, 256), np.float32) / 8,
        "speed": np.ones(1, np.float32),
    }


_DETR_NAMES: Mapping[str, str] = {
    r"conv_encoder\.model\.conv1": "model.embedder.embedder.convolution",
    r"conv_encoder\.model\.bn1": "model.embedder.embedder.normalization",
    **{
        rf"conv_encoder\.model\.layer{n + 1}\.": f"model.encoder.stages.{n}.layers."
        for n in range(4)
    },
    **{rf"\.conv{n + 1}\.": f".layer.{n}.convolution." for n in range(3)},
    **{rf"\.bn{n + 1}\.": f".layer.{n}.normalization." for n in range(3)},
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    r"out_proj": "o_proj",
    r"\.fc": ".mlp.fc",
}
"""The published weights name timm's ResNet, and go into transformers' own, which is the same."""


def _detr() -> Any:
    import transformers
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    def renamed(name: str) -> str:
        for old, new in _DETR_NAMES.items():
            name = re.sub(old, new, name)
        return name

    repository, backbone = (
        "facebook/detr-resnet-50",
        transformers.ResNetConfig(out_features=["stage4"]),
    )
    model = transformers.DetrForObjectDetection(
        transformers.DetrConfig.from_pretrained(repository, backbone_config=backbone)
    )
    weights = load_file(hf_hub_download(repository, "model.safetensors"))
    model.load_state_dict({renamed(name): x for name, x in weights.items()})
    return model


def _write_detr(path: Path) -> None:
    import torch

    from benchmark.networks import FirstOutput

    sizes = {0: "batch", 2: "height", 3: "width"}
    module = FirstOutput(_detr(), ["pixel_values"]).eval()
    _trace(module, torch.randn(2, 3, 256, 320), "pixel_values", sizes, path)


def _write_lstm(path: Path) -> None:
    import torch

    from benchmark.networks import FirstOutput, lstm

    torch.manual_seed(0)
    module = FirstOutput(lstm(), ["input"]).eval()
    _trace(module, torch.randn(1, 5, 128), "input", {0: "batch", 1: "length"}, path)


def _trace(module: Any, example: Any, name: str, sizes: Mapping[int, str], path: Path) -> None:
    """With the exporter that traces, which wrote most of the dynamic models in use."""
    import torch

    options: dict[str, Any] = {"input_names": [name], "dynamic_axes": {name: sizes}}
    torch.onnx.export(module, (example,), path, dynamo=False, opset_version=17, **options)


EXPORTS = {
    "piper": Export(
        partial(_write_published, "rhasspy/piper-voices", _PIPER_VOICE, ()),
        _piper_inputs,
        [(9,), (60,), (250,)],
        tolerance=1e-3,
    ),
    "kokoro": Export(
        partial(
            _write_published,
            "onnx-community/Kokoro-82M-v1.0-ONNX",
            "onnx/model.onnx",
            _KOKORO_FEATURES,
        ),
        _kokoro_inputs,
        [(8,), (45,)],
        chaotic_outputs=1,
    ),
    "detr": Export(
        _write_detr,
        lambda *sizes: {
            "pixel_values": _RANDOM.standard_normal((sizes[0], 3, *sizes[1:]), np.float32)
        },
        [(1, 213, 320), (2, 333, 250), (1, 800, 1066)],
    ),
    "lstm": Export(
        _write_lstm,
        lambda *sizes: {"input": _RANDOM.standard_normal((*sizes, 128), np.float32)},
        [(1, 10), (1, 300), (16, 100)],
    ),
}


def onnx_file(name: str) -> Path:
    return zoo.cached_file(name, EXPORTS[name].write)


def compiled_once(names: Sequence[str], settings: Settings, rounds: int) -> Report:
    report = new_report(settings)
    table = report.table("Dynamic exports (ms)")
    for name in names:
        with attempt(report, name), tempfile.TemporaryDirectory() as scratch:
            export, source, path = EXPORTS[name], onnx_file(name), Path(scratch, "model.tsm")
            seconds = cold.run(cold.build, source, {}, settings.target, settings.precision, path)
            engines = {
                "tensmith": Tensmith(path, settings.threads),
                "onnxruntime": OnnxRuntime(source, settings.threads),
            }
            for sizes in export.sizes:
                ours, theirs = race(engines, export.inputs(*sizes), rounds).values()
                steady = slice(export.chaotic_outputs, None)
                error = relative_error(ours.outputs[steady], theirs.outputs[steady])
                table.rows[f"{name} {'x'.join(map(str, sizes))}"] = {
                    "tensmith": 1e3 * ours.latency,
                    "onnxruntime": 1e3 * theirs.latency,
                    "speedup": theirs.latency / ours.latency,
                    "cold compile (s)": seconds,
                    "error": error,
                }
                if error > export.tolerance or ours.outputs[0].shape != theirs.outputs[0].shape:
                    raise ValueError(f"wrong outputs at {sizes}")
    return report
