"""The benchmark models: where each comes from, its inputs, and its export to ONNX."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensmith.cli.engines import Inputs
from tensmith.cli.errors import CommandError
from tensmith.cli.race import fresh_process


@dataclass(frozen=True)
class Case:
    """One row of the benchmark. `source` builds a torch module, or names a file on the hub."""

    source: Callable[[], Any] | tuple[str, str]
    inputs: Callable[[], Inputs]


def _normal(name: str, *shape: int) -> Callable[[], Inputs]:
    return lambda: {name: np.random.default_rng(0).standard_normal(shape, dtype=np.float32)}


def _tokens(batch: int, length: int, *extras: str, padding: int = 0) -> Callable[[], Inputs]:
    def make() -> Inputs:
        ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
        known = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        known["attention_mask"][:, length - padding :] = 0
        return {"input_ids": ids} | {name: known[name] for name in extras}

    return make


def _pretrained(
    architecture: str, repository: str, part: str = "", **options: Any
) -> Callable[[], Any]:
    def load() -> Any:
        import transformers

        model = getattr(transformers, architecture).from_pretrained(repository, **options)
        model.config.use_cache = False
        return model.get_submodule(part)

    return load


def _seeded(construct: Callable[[], Any], *input_shape: int, damped: str = "") -> Callable[[], Any]:
    """Random weights that keep activations alive, so that comparing outputs proves something.

    `damped` ends the names of the batch norms that close residual branches. Training leaves their
    scales small, and at full scale each block would amplify rounding errors.
    """

    def build() -> Any:
        import torch

        torch.manual_seed(0)
        model = construct().eval()
        for name, layer in model.named_modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Conv3d | torch.nn.Linear):
                torch.nn.init.kaiming_normal_(layer.weight)
            elif isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
                torch.nn.init.constant_(
                    layer.weight, 0.2 if damped and name.endswith(damped) else 1
                )
                layer.train().momentum = 1.0
        if input_shape:
            with torch.no_grad():
                model(torch.randn(8, *input_shape))
        return model

    return build


def _perturbed(construct: Callable[[], Any]) -> Callable[[], Any]:
    """Without biases of 0 and scales of 1, which would hide faults and which exporters drop."""

    def build() -> Any:
        import torch

        model = construct().requires_grad_(False)
        for vector in model.parameters():
            if vector.ndim == 1:
                vector += 0.1 * torch.randn_like(vector)
        return model

    return build


def _configured(family: str, **options: Any) -> Any:
    import transformers

    configuration = getattr(transformers, f"{family}Config")(num_labels=1000, **options)
    return getattr(transformers, f"{family}ForImageClassification")(configuration)


def _classifier(family: str, **options: Any) -> Case:
    """One of transformers' image classifiers, with seeded weights."""
    return Case(_seeded(lambda: _configured(family, **options), 3, 224, 224), _IMAGE)


def _efficientnet_b0() -> Any:
    import torch

    model = _configured(
        "EfficientNet", width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280
    )
    # transformers pools with a window far larger than the map, which OpenVINO refuses.
    model.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
    return model


def _network(name: str, *input_shape: int) -> Case:
    """One of `benchmark.networks`, with seeded weights."""

    def construct() -> Any:
        from benchmark import networks

        return getattr(networks, name)()

    return Case(_seeded(construct, *input_shape), _normal("input", 1, *input_shape))


def _seeded_resnet(side: int, **options: Any) -> Case:
    construct = _perturbed(partial(_configured, "ResNet", **options))
    source = _seeded(construct, 3, side, side, damped="layer.2.normalization")
    return Case(source, _normal("pixel_values", 1, 3, side, side))


def _seeded_bert(length: int, **options: Any) -> Case:
    def construct() -> Any:
        from transformers import BertConfig, BertModel

        return BertModel(BertConfig(**options), add_pooling_layer=False)

    inputs = _tokens(1, length, *_BERT_EXTRAS, padding=length // 8)
    return Case(_seeded(_perturbed(construct)), inputs)


def minilm(batch: int, length: int) -> Case:
    """MiniLM is published with symbolic batch and length, so one file serves every size."""
    return Case(
        ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), _tokens(batch, length, *_BERT_EXTRAS)
    )


_IMAGE = _normal("pixel_values", 1, 3, 224, 224)
_RESNET50 = _pretrained("ResNetForImageClassification", "microsoft/resnet-50")
_BERT_EXTRAS = ("attention_mask", "token_type_ids")
# The exporter fails on fused attention with a position bias.
_PLAIN_ATTENTION: dict[str, Any] = {"attn_implementation": "eager"}

NINE: dict[str, Case] = {
    "resnet18": Case(_pretrained("ResNetForImageClassification", "microsoft/resnet-18"), _IMAGE),
    "resnet50": Case(_RESNET50, _IMAGE),
    "mobilenet_v2": _classifier("MobileNetV2", tf_padding=False),
    "minilm_s16": minilm(1, 16),
    "minilm_s128": minilm(1, 128),
    "bert_s128": Case(
        _pretrained("BertModel", "google-bert/bert-base-uncased"), _tokens(1, 128, *_BERT_EXTRAS)
    ),
    "vit": Case(_pretrained("ViTForImageClassification", "google/vit-base-patch16-224"), _IMAGE),
    "gpt2_s64": Case(_pretrained("GPT2LMHeadModel", "openai-community/gpt2"), _tokens(1, 64)),
    "whisper_enc": Case(
        _pretrained("WhisperModel", "openai/whisper-tiny", "encoder"),
        _normal("input_features", 1, 80, 3000),
    ),
}

# Architectures unlike the nine. They show whether the schedule rules generalise.
UNSEEN: dict[str, Case] = {
    "regnet_x": _classifier(
        "RegNet",
        layer_type="x",
        hidden_sizes=[64, 128, 288, 672],
        depths=[1, 3, 7, 5],
        groups_width=16,
    ),
    "convnext_tiny": _classifier("ConvNext", layer_scale_init_value=0.5),
    "efficientnet_b0": Case(_seeded(_efficientnet_b0, 3, 224, 224), _IMAGE),
    "swin_tiny": _classifier("Swin", **_PLAIN_ATTENTION),
    "unet": _network("UNet", 3, 160, 160),
    "odd_cnn": _network("odd_cnn", 3, 197, 173),
    "wav2vec2": Case(
        _pretrained("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h"),
        _normal("input_values", 1, 24000),
    ),
    "distilbert_s77": Case(
        _pretrained("DistilBertModel", "distilbert/distilbert-base-uncased"),
        _tokens(1, 77, "attention_mask"),
    ),
    "t5_enc_s45": Case(
        _pretrained("T5EncoderModel", "google-t5/t5-small", **_PLAIN_ATTENTION),
        _tokens(1, 45, "attention_mask"),
    ),
}

# One of each kind that users hold as a module.
MODULES: dict[str, Case] = {
    **{name: NINE[name] for name in ("resnet50", "bert_s128", "vit", "gpt2_s64", "whisper_enc")},
    "whisper_dec": Case(
        _pretrained("WhisperModel", "openai/whisper-tiny", "decoder"),
        lambda: _tokens(1, 32)() | _normal("encoder_hidden_states", 1, 1500, 384)(),
    ),
    "t5": Case(
        _pretrained("T5ForConditionalGeneration", "google-t5/t5-small", **_PLAIN_ATTENTION),
        lambda: _tokens(1, 45)() | {"decoder_input_ids": _tokens(1, 20)()["input_ids"]},
    ),
    "swin_tiny": UNSEEN["swin_tiny"],
    "resnet3d": _network("resnet3d", 3, 8, 56, 56),
    "lstm_s100": _network("lstm", 100, 128),
}

SUITES: dict[str, dict[str, Case]] = {
    "nine": NINE,
    "unseen": UNSEEN,
    "modules": MODULES,
    "batch8": {
        "resnet50_b8": Case(_RESNET50, _normal("pixel_values", 8, 3, 224, 224)),
        "minilm_b8": minilm(8, 128),
    },
    "small": {"mlp": _network("mlp", 128)},
    # These need no download. The tiny ones are for trying a command out.
    "seeded": {
        "resnet50_seeded": _seeded_resnet(224),
        "bert_seeded": _seeded_bert(128),
        "resnet50_tiny": _seeded_resnet(
            64, embedding_size=16, hidden_sizes=[32, 64], depths=[2, 1]
        ),
        "bert_tiny": _seeded_bert(
            16, hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=128
        ),
    },
}

CASES: dict[str, Case] = {name: case for suite in SUITES.values() for name, case in suite.items()}


def select(names: Iterable[str]) -> list[str]:
    """The cases that `names` stand for, in order and without repeats. A name may be a suite's."""
    chosen = dict.fromkeys(case for name in names for case in SUITES.get(name, [name]))
    if unknown := [name for name in chosen if name not in CASES]:
        raise CommandError(
            f"unknown model or suite: {', '.join(unknown)}. "
            f"The suites are {', '.join(SUITES)}; the models are {', '.join(CASES)}."
        )
    return list(chosen)


def torch_module(name: str) -> tuple[Any, tuple[Any, ...]]:
    """The case as a module with positional inputs and one output, and arguments for it."""
    import torch

    from benchmark.networks import FirstOutput

    case = CASES[name]
    if isinstance(case.source, tuple):
        raise CommandError(f"{name} is published as ONNX and has no torch module")
    inputs = case.inputs()
    module = FirstOutput(case.source(), list(inputs)).eval()
    return module, tuple(torch.from_numpy(array) for array in inputs.values())


def onnx_file(name: str) -> Path:
    """The case's ONNX file, downloaded or exported on first use."""
    case = CASES[name]
    if isinstance(case.source, tuple):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*case.source))
    return cached_file(name, partial(export, name))


def cached_file(name: str, write: Callable[[Path], None]) -> Path:
    """An ONNX file that is written on first use, in a process that then gives its memory back."""
    import platformdirs

    path = platformdirs.user_cache_path("tensmith-benchmark", ensure_exists=True) / f"{name}.onnx"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch, fresh_process() as process:
            process.submit(write, draft := Path(scratch, path.name)).result()
            draft.replace(path)
    return path


def export(name: str, path: Path) -> None:
    import torch

    torch.onnx.export(
        *torch_module(name),
        path,
        input_names=list(CASES[name].inputs()),
        dynamo=True,
        external_data=False,
        verbose=False,
    )
