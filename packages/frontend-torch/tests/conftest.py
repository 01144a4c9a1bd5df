from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture
def module_of():
    """Makes a module whose `forward` is a function, with some parts."""
    import torch

    def make(forward, **parts):
        module = type("Example", (torch.nn.Module,), {"forward": forward})()
        for name, part in parts.items():
            setattr(module, name, part)
        return module.eval()

    return make


@pytest.fixture
def check():
    """Calls a compiled model and a module alike, and compares the whole results."""
    import torch
    from torch.utils._pytree import tree_map_only

    from tensmith.frontends.torch.tensors import from_array

    def compare(model, module, *args, tolerance=1e-4, **keywords):
        import numpy as np

        with torch.no_grad():
            expected = module(*args, **keywords)
        actual = tree_map_only(np.ndarray, from_array, model(*args, **keywords))
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)

    return compare
