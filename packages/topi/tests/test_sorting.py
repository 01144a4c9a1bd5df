"""The loops that sort, run by the interpreter, which refuses any access outside a buffer."""

import numpy as np
import pytest

from tensmith import te
from tensmith.topi import sorting, suppression


def evaluate(op, *arrays, **attributes):
    tensors = [te.placeholder(x.shape, x.dtype) for x in arrays]
    return te.evaluate(op(*tensors, **attributes), dict(zip(tensors, arrays, strict=True)))


@pytest.mark.parametrize(("size", "count"), [(1, 1), (40, 5), (50, 50), (150, 49), (170, 65)])
def test_selection_when_every_element_is_a_new_best(size, count):
    x = np.arange(size, dtype=np.int16) // 2 * 9
    indices = evaluate(sorting.argsort, x, descending=True, count=count)
    np.testing.assert_array_equal(indices, np.argsort(-x, kind="stable")[:count])


def test_rows_in_lexicographic_order():
    x = np.random.default_rng(0).integers(-1, 2, (21, 3))
    np.testing.assert_array_equal(evaluate(sorting.argsort_rows, x), np.lexsort(x.T[::-1]))


def test_suppression_looks_further_when_the_best_boxes_run_out():
    boxes = np.float32([[[0, 0, 1, 1]] * 59 + [[2, 2, 3, 3]]])
    scores = -np.arange(60, dtype=np.float32).reshape(1, 1, 60)
    kept = evaluate(suppression.suppress, boxes, scores, np.float32(0.5), most=3)
    assert kept.tolist() == [[[0, 59, -1]]]
