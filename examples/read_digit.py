"""Compiles a trained model to native code, and has it read a digit."""

from pathlib import Path

import numpy as np

from tensmith import compiler

HERE = Path(__file__).parent

model = compiler.compile(HERE / "digits.onnx")
image = np.load(HERE / "seven.npy")
[probabilities] = model.run({"image": image})

for row in image[0, 0, ::2]:
    print("".join(" .+#"[round(3 * ink)] for ink in row.tolist()))
print(f"This is a {probabilities.argmax()}, with probability {probabilities.max():.3f}.")
