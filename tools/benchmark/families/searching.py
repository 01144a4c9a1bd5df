"""Scatters, searches, sorts, linear algebra and Fourier transforms."""

from __future__ import annotations

import numpy as np

from benchmark.families import Case, Families, integers, normal


def _scatters() -> list[Case]:
    def case(name: str, op: str, x: np.ndarray, at: np.ndarray, updates: np.ndarray) -> Case:
        return Case(name, f"y = {op}(x, i, u)", {"x": x, "i": at, "u": updates}, opset=24)

    def distinct(stop: int, *shape: int) -> np.ndarray:
        return np.ascontiguousarray(np.argsort(normal(*shape[:-1], stop))[..., : shape[-1]])

    points = np.stack(np.unravel_index(distinct(64 * 56 * 56, 50000), (1, 64, 56, 56)), -1)
    edges = integers(10000, 50000, 1).repeat(64, 1)
    add, along = 'ScatterElements<reduction = "add">', "ScatterElements<axis = 1>"
    small, large = (1, 4, 128, 64), (4, 8, 2048, 128)
    return [
        case("rows, small", "ScatterND", normal(64, 32), distinct(64, 8)[:, None], normal(8, 32)),
        case(
            "rows, large",
            "ScatterND",
            normal(8192, 768),
            distinct(8192, 2048)[:, None],
            normal(2048, 768),
        ),
        case("points, large", "ScatterND", normal(1, 64, 56, 56), points, normal(50000)),
        case("elements, small", along, normal(16, 64), distinct(64, 16, 8), normal(16, 8)),
        case(
            "elements, large", along, normal(512, 4096), distinct(4096, 512, 256), normal(512, 256)
        ),
        case("messages, large", add, normal(10000, 64), edges, normal(50000, 64)),
        *(
            Case(
                f"cache, {size}",
                "y = TensorScatter(x, u, i)",
                {
                    "x": normal(*shape),
                    "u": normal(*shape[:2], 1, shape[3]),
                    "i": integers(100, shape[0]),
                },
                opset=24,
            )
            for size, shape in (("small", small), ("large", large))
        ),
    ]


def _searches(size: str, rows: int, columns: int) -> list[Case]:
    x, labels = normal(rows, columns), integers(columns, rows)
    every = ("y", "first", "inverse", "count")
    unique = f"{', '.join(every)} = Unique"
    return [
        Case(f"NonZero, {size}", "y = NonZero(x)", {"x": x > 0}),
        Case(f"NonZero, sparse, {size}", "y = NonZero(x)", {"x": x > 2.5}),
        Case(f"Compress, {size}", "y = Compress(x, m)", {"x": x, "m": x.ravel() > 0}),
        Case(
            f"Compress, rows, {size}",
            "y = Compress<axis = 0>(x, m)",
            {"x": x, "m": normal(rows) > 0},
        ),
        Case(f"Unique, {size}", f"{unique}(x)", {"x": integers(30000, 100 * rows)}, outputs=every),
        Case(
            f"Unique, few, {size}", f"{unique}(x)", {"x": integers(20, 100 * rows)}, outputs=every
        ),
        Case(
            f"Unique, rows, {size}",
            f"{unique}<axis = 0>(x)",
            {"x": integers(16, 10 * rows, 3)},
            outputs=every,
        ),
        Case(f"Hardmax, {size}", "y = Hardmax(x)", {"x": x}),
        Case(
            f"OneHot, {size}",
            "y = OneHot(x, n, v)",
            {"x": labels},
            {"n": columns, "v": np.array([0, 1], "f")},
        ),
        Case(
            f"ReverseSequence, {size}",
            "y = ReverseSequence(x, n)",
            {"x": normal(rows // 4, 8, columns), "n": integers(rows // 4, 8) + 1},
        ),
    ]


def _top(k: int, *shape: int) -> Case:
    name = f"{k} of {' x '.join(map(str, shape))}"
    return Case(name, "y, i = TopK(x, k)", {"x": normal(*shape)}, {"k": [k]}, ("y", "i"))


def _suppression(name: str, count: int, classes: int, most: int, floor: float) -> Case:
    corners = integers(600, 1, count, 2)
    boxes = np.concatenate([corners, corners + 20 + integers(120, 1, count, 2)], -1, dtype="f")
    inputs = {"boxes": boxes, "scores": normal(1, classes, count)}
    constants = {"n": [most], "iou": np.array([0.5], "f"), "floor": np.array([floor], "f")}
    return Case(name, "y = NonMaxSuppression(boxes, scores, n, iou, floor)", inputs, constants)


def _einsum(equation: str, *shapes: tuple[int, ...]) -> Case:
    inputs = {f"x{at}": normal(*shape) for at, shape in enumerate(shapes)}
    name = f"{equation} on {' x '.join(map(str, shapes[0]))}"
    return Case(name, f'y = Einsum<equation = "{equation}">({", ".join(inputs)})', inputs)


def _matrices(size: str, batch: int, n: int) -> list[Case]:
    rotations = np.linalg.qr(normal(batch, n // 4, n // 4))[0]
    return [
        Case(f"Trilu, {size}", "y = Trilu(x)", {"x": normal(batch, n, n)}),
        Case(f"EyeLike, {size}", "y = EyeLike(x)", {"x": normal(n, n)}),
        Case(f"Det, {size}", "y = Det(x)", {"x": rotations}),
        Case(f"Det, 3 x 3, {size}", "y = Det(x)", {"x": normal(batch * n, 3, 3)}),
    ]


def _dft(rows: int, length: int, parts: int, attributes: str = "") -> Case:
    name = f"DFT{attributes}, {rows} x {length} x {parts}"
    # ONNX Runtime's own error grows to this at lengths that are not powers of two.
    return Case(name, f"y = DFT{attributes}(x)", {"x": normal(rows, length, parts)}, tolerance=1e-3)


def _open_dft(rows: int, length: int) -> Case:
    inputs = {"x": normal(rows, length, 2), "n": np.array(length)}
    return Case(f"DFT, {rows} x {length} at run time", "y = DFT(x, n)", inputs, tolerance=1e-3)


def _stft(samples: int, length: int, step: int) -> Case:
    constants = {"step": step, "w": np.hanning(length).astype(np.float32), "n": length}
    inputs = {"x": normal(1, samples, 1)}
    return Case(f"STFT, {length} of {samples}", "y = STFT(x, step, w, n)", inputs, constants)


def _losses(size: str, rows: int, classes: int) -> list[Case]:
    inputs = {"x": normal(rows, classes), "t": integers(classes, rows)}
    return [
        Case(f"{op}, {size}", f"y = {op}(x, t)", inputs)
        for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    ]


def families() -> Families:
    mel = {"n": 80, "length": 400, "rate": 16000, "low": np.float32(0), "high": np.float32(8000)}
    return {
        "scatter": _scatters(),
        "search": _searches("small", 16, 64) + _searches("large", 1024, 1000),
        "TopK": [
            _top(5, 1, 1000),
            _top(2, 4096, 8),
            _top(8, 512, 64),
            _top(1, 64, 32000),
            _top(50, 8, 50257),
            _top(300, 1, 27300),
            _top(2000, 1, 200000),
            _top(1000, 16, 1000),
            _top(50257, 1, 50257),
        ],
        "NonMaxSuppression": [
            _suppression("small", 100, 1, 20, 0),
            _suppression("detector", 8400, 80, 100, 2.5),
            _suppression("proposals", 6000, 1, 1000, -10),
        ],
        "Einsum": [
            _einsum("ij,jk->ik", (16, 32), (32, 16)),
            _einsum("bqhd,bkhd->bhqk", (2, 256, 12, 64), (2, 256, 12, 64)),
            _einsum("bqc,bchw->bqhw", (1, 100, 256), (1, 256, 64, 64)),
            _einsum("bhwc,hkc->bhwk", (12, 64, 64, 64), (64, 64, 64)),
            _einsum("ij,jk,kl->il", (256, 512), (512, 512), (512, 16)),
            _einsum("bd,bd->b", (4096, 256), (4096, 256)),
            _einsum("i,j->ij", (2048,), (64,)),
            _einsum("bii->b", (256, 64, 64)),
        ],
        "matrices": _matrices("small", 1, 32) + _matrices("large", 4, 1024),
        "signal": [
            _dft(1, 64, 1),
            _dft(1, 65536, 2),
            _dft(256, 1024, 1, "<onesided = 1>"),
            _dft(256, 512, 2, "<inverse = 1>"),
            _dft(16, 1009, 2),
            _open_dft(1, 400),
            _open_dft(64, 1024),
            _stft(12000, 20, 5),
            _stft(80000, 400, 160),
            _stft(80000, 1024, 256),
            Case(
                "MelWeightMatrix",
                f"y = MelWeightMatrix({', '.join(mel)})",
                {k: np.array(v) for k, v in mel.items()},
            ),
            Case("HannWindow", "y = HannWindow(n)", {"n": np.array(1024)}),
        ],
        "loss": _losses("small", 16, 10) + _losses("large", 512, 8000),
    }
