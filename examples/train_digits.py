"""Trains digits.onnx, a small CNN that reads digits, and draws seven.npy for it to read.

The training images are drawn here, from pen strokes with seeded distortions, so nothing is
downloaded. Needs `pip install torch onnxscript`, and about a minute.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

HERE = Path(__file__).parent
SIZE = 28
STEPS = 1200

# Each digit is one stroke of the pen, through points "xy" of a 10 by 10 grid with y downwards.
STROKES = [
    "40 21 14 27 49 68 75 62 40",
    "32 50 53 56 59",
    "12 30 60 72 64 19 49 89",
    "11 40 71 63 34 65 77 49 18",
    "59 55 50 33 16 46 86",
    "70 20 14 43 75 77 49 18",
    "60 32 16 28 49 77 65 44 16",
    "10 40 80 64 39",
    "40 21 23 66 68 49 28 26 63 61 40",
    "72 50 21 13 35 64 72 66 49",
]


def _points(stroke: str, count: int = 12) -> Tensor:
    """The stroke's points around the origin, with the last repeated to make up `count`."""
    points = [list(map(int, point)) for point in stroke.split()]
    return (torch.tensor(points + points[-1:] * (count - len(points))) - 4.5) / 6.5


def draw(digits: Tensor) -> Tensor:
    """Images of `digits`, white on black, each in a different shaky hand."""
    n = len(digits)
    points = torch.stack([_points(stroke) for stroke in STROKES])[digits]
    points = points + 0.05 * torch.randn_like(points)
    points = points @ (torch.eye(2) + 0.15 * torch.randn(n, 2, 2)) + 0.1 * torch.randn(n, 1, 2)

    # Ink falls off with each pixel's distance from the nearest segment of the stroke.
    pixels = torch.cartesian_prod(*[torch.linspace(-1, 1, SIZE)] * 2).flip(1)
    offsets, segments = pixels - points[:, :-1, None], points.diff(dim=1)[:, :, None]
    along = torch.linalg.vecdot(offsets, segments) / segments.square().sum(-1)
    distance = (offsets - along.clamp(0, 1)[..., None] * segments).norm(dim=-1).amin(dim=1)
    pen_width = 0.08 + 0.1 * torch.rand(n, 1)
    ink = ((pen_width - distance) * SIZE / 2).clamp(0, 1)
    return (ink + 0.05 * torch.randn_like(ink)).clamp(0, 1).reshape(n, 1, SIZE, SIZE)


def train() -> nn.Module:
    """A classifier that gives the probability of each digit."""
    network = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 3 * 3, 10)),
    )
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=STEPS)
    for _ in range(STEPS):
        digits = torch.randint(10, (64,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(draw(digits)), digits).backward()
        optimizer.step()
        schedule.step()
    return nn.Sequential(network, nn.Softmax(dim=1)).eval()


def export(classifier: nn.Module, path: Path) -> None:
    """Writes the classifier as ONNX, for any batch size."""
    model = torch.onnx.export(
        classifier,
        (torch.zeros(2, 1, SIZE, SIZE),),
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    ).model_proto
    # The exporter's notes hold stack traces, with the paths of the machine that ran it.
    for part in (model.graph, *model.graph.node):
        part.ClearField("metadata_props")
    onnx.save(model, path)


if __name__ == "__main__":
    torch.manual_seed(0)
    np.save(HERE / "seven.npy", draw(torch.tensor([7])).numpy())
    classifier = train()
    digits = torch.randint(10, (2000,))
    accuracy = (classifier(draw(digits)).argmax(dim=1) == digits).float().mean()
    print(f"Accuracy on {len(digits)} new images: {accuracy:.1%}")
    export(classifier, HERE / "digits.onnx")
