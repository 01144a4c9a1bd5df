"""Writes the `.tsm` file that the runtime's tests open, for the present version of the format.

Run it once when the version changes, and keep the files of earlier versions as they are: they
prove that what users have stored still opens.
"""

from pathlib import Path

import onnx.parser

from tensmith import compiler, runtime

# It has all that the format and the ABI describe: weights, named dimensions, a guard, a check
# that can fail, an intermediate tensor, parallel loops, an output whose size depends on data,
# slots, random numbers, a sequence, an optional, and an input that became a constant. It is for a
# device without float64, so one kernel is on the CPU.
MODEL = """
    <ir_version: 10, opset_import: ["" : 20]>
    fixture (int64[n] ids, float[m, 2] x, int64[1] count,
             optional(seq(float[?])) past, float[3, 2] table)
        => (float[?, 2] y, float[?] noise, seq(float[?]) all)
        <float[3, 2] table = {1, 2, 3, 4, 5, 6}>
    {
        [lookup] rows = Gather(table, ids)
        [add] sum = Add(rows, x)
        [normalize] y = Softmax<axis = 0>(sum)
        [widen] wide = Cast<to = 11>(count)
        [rectify] magnitude = Abs(wide)
        [narrow] length = Cast<to = 7>(magnitude)
        [size] zeros = ConstantOfShape(length)
        [draw] noise = RandomUniformLike(zeros)
        [ask] given = OptionalHasElement(past)
        [choose] earlier = If(given) <
            then_branch = some () => (seq(float[?]) s) { s = OptionalGetElement(past) },
            else_branch = none () => (seq(float[?]) e) { e = SequenceEmpty() }>
        [append] all = SequenceInsert(earlier, noise)
    }
"""

if __name__ == "__main__":
    folder = Path(__file__).parent.parent / "packages/runtime/tests"
    target = {"name": "opencl", "host": "x86-64", "features": []}
    artifact = compiler.build(onnx.parser.parse_model(MODEL), target=target)
    artifact.save(folder / f"version_{runtime.FORMAT_VERSION}.tsm")
