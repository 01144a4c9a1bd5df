import pytest

from tensmith.cli.errors import CommandError
from tensmith.cli.options import parse_shapes


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("1,3,224,224", (1, 3, 224, 224)),
        ("1x3x224x224", (1, 3, 224, 224)),
        ("batch, 3", ("batch", 3)),
        ("batchx3x8", ("batch", 3, 8)),
        ("1xmax_length", (1, "max_length")),
        ("x1,x2", ("x1", "x2")),
        ("7", (7,)),
        ("7,", (7,)),
        ("", ()),
    ],
)
def test_shape_syntax(text, shape):
    assert parse_shapes([f"x={text}"]) == {"x": shape}


def test_an_input_may_have_any_name():
    assert parse_shapes(["a=b:0=1", "c/d=2"]) == {"a=b:0": (1,), "c/d": (2,)}


@pytest.mark.parametrize(
    "options", [["1,3"], ["=1"], ["x=-1,3"], ["x=1.5"], ["x=1,,3"], ["x=1x"], ["x=1", "x=2"]]
)
def test_malformed_shapes_are_refused(options):
    with pytest.raises(CommandError, match="--shape"):
        parse_shapes(options)
