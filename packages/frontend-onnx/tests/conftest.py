import onnx
import pytest


@pytest.fixture
def parse():
    """A model from ONNX's text format: the signature and body of its graph."""

    def model(text, opset=21):
        return onnx.parser.parse_model(f'<opset_import: ["" : {opset}, "acme" : 1]> g {text}')

    return model
