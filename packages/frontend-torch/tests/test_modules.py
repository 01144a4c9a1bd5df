"""Modules and exported programs, against PyTorch itself."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

from tensmith import compiler, ir, runtime


def test_a_cnn_serves_every_batch_and_size_and_is_left_as_it_was(check):
    net = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Upsample(scale_factor=2),
        nn.AdaptiveAvgPool2d((2, 3)),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(48, 5),
    )
    net(torch.randn(4, 3, 8, 8))
    before = copy.deepcopy(net.eval().state_dict())
    example, shapes = np.zeros((1, 3, 16, 16), np.float32), {"input": ("batch", 3, "height", 16)}
    model = compiler.compile(net, example_inputs=(example,), shapes=shapes)
    assert str(model.inputs[0]) == "float32[batch, 3, height, 16]"
    for batch, height in [(1, 16), (3, 37)]:
        check(model, net, torch.randn(batch, 3, height, 16))
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert torch.is_grad_enabled()


def test_attention_is_one_kernel_and_a_query_that_sees_nothing_gives_zeros(module_of, check):
    module = module_of(
        lambda self, q, k, mask: functional.scaled_dot_product_attention(q, k, k, mask)
    )
    q, k, mask = torch.randn(1, 2, 16, 8), torch.randn(1, 2, 24, 8), torch.rand(16, 24) > 0.3
    mask[3] = False
    model = compiler.compile(module, example_inputs=(q, k, mask))
    assert len(model.artifact.kernels) == 1
    check(model, module, q, k, mask)


def test_a_transformer_layer_takes_keywords_and_any_length(check):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    given = {"src_key_padding_mask": torch.zeros(2, 4) > 0, "src": torch.randn(2, 4, 8)}
    shapes = {"src": (2, "n", 8), "src_key_padding_mask": (2, "n")}
    model = compiler.compile(layer, example_inputs=given, shapes=shapes)
    assert [x.name for x in model.inputs] == ["src", "src_key_padding_mask"]
    for n in (1, 7):
        mask = torch.arange(n).expand(2, n) > 4
        check(model, layer, torch.randn(2, n, 8), src_key_padding_mask=mask)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 5, 2, bidirectional=True, batch_first=True, proj_size=2),
        lambda: nn.GRU(3, 4, batch_first=True),
        lambda: nn.RNN(3, 4, nonlinearity="relu", bias=False, batch_first=True),
    ],
    ids=["lstm", "gru", "rnn"],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_recurrent_layer_is_a_loop_of_any_length(make, check):
    layer, shapes = make().eval(), {"input": (2, "length", 3)}
    model = compiler.compile(layer, example_inputs=(torch.randn(2, 4, 3),), shapes=shapes)
    for length in (1, 9):
        check(model, layer, torch.randn(2, length, 3))


def test_nested_inputs_and_outputs_survive_saving(module_of, check, tmp_path):
    def forward(self, x, pair, *, extra, gain=2):
        return {"sum": x + pair[0] * gain, "rest": [pair[1] - extra["bias"], None, (x, 3)]}

    module, (x, y, z) = module_of(forward), torch.randn(3, 4)
    given = {"x": x, "pair": (x, y), "extra": {"bias": z}, "gain": 5}
    compiler.compile(module, example_inputs=given).save(tmp_path / "m.tsm")
    model = runtime.load(tmp_path / "m.tsm")
    assert [x.name for x in model.inputs] == ["x", "pair.0", "pair.1", "extra.bias"]
    assert [x.name for x in model.outputs] == ["sum", "rest.0", "rest.2.0"]
    check(model, module, z, (y, x), extra={"bias": y}, gain=5)
    flat = model.run({"x": z, "pair.0": y, "pair.1": x, "extra.bias": y})
    np.testing.assert_equal(flat[0], model(z, [y, x], {"bias": y})["sum"])
    for change, message in [
        ({"gain": 2}, "'gain' was 5 when the model was traced"),
        ({"pair": (x,)}, "'pair' must be a tuple of 2 items"),
        ({"extra": {}}, "'extra.bias' is missing"),
        ({"extra": x}, "'extra' must be a dict"),
        ({"other": x}, "there is no input 'other'"),
    ]:
        with pytest.raises(runtime.InputError, match=message):
            model(**given | change)


@dataclasses.dataclass
class Batch:
    values: torch.Tensor
    mask: torch.Tensor | None = None


def test_a_registered_dataclass_is_a_dict(module_of):
    torch.export.register_dataclass(Batch)
    module = module_of(lambda self, batch: Batch(batch.values + 1))
    model = compiler.compile(module, example_inputs=(Batch(torch.zeros(2)),))
    np.testing.assert_equal(model(Batch(torch.ones(2))), {"values": [2, 2]})


def test_indexing_promotion_and_changes_in_place(module_of, check):
    def forward(self, x, rows, small):
        y = x.clone()
        y[rows, :, -1] = small[:3].float()
        y[:, 1:, ::2] += 1
        y[y > 1.5] = 0
        picked = x[rows[:, None], :, rows - 3], x[:, rows % 3, rows], x[x[:, :, 0] > 0]
        promoted = small * 100, small / 2, small + x[0, 0], (rows > 1) + small[0], rows // -2
        return y, *picked, *promoted, small < x[0, 0, 0].double(), x.half() * small

    module, rows = module_of(forward), torch.tensor([3, 0])
    given = torch.randn(4, 3, 5), rows, torch.arange(-2, 3, dtype=torch.int8)
    check(compiler.compile(module, example_inputs=given), module, *given)


def test_cond_while_loop_and_sizes_from_data(module_of, check):
    def forward(self, x, limit):
        y = torch.cond(x.sum() > 0, lambda x: self.dense(x), lambda x: -x, (x,))
        _, z = torch.while_loop(
            lambda i, z: i < limit, lambda i, z: (i + 1, z * 0.5 + x), (torch.tensor(0), y)
        )
        count = limit.item()
        torch._check(count >= 0)
        return z, torch.arange(count) * x.shape[0], (x > 0).nonzero()

    module, x = module_of(forward, dense=nn.Linear(3, 3)), torch.rand(2, 3)
    model = compiler.compile(module, example_inputs=(x, torch.tensor(2)), shapes={"x": ("n", 3)})
    check(model, module, x, torch.tensor(3))
    z, steps, found = model(-torch.ones(5, 3), 0)
    assert (z.tolist(), steps.shape, found.shape) == ([[1, 1, 1]] * 5, (0,), (0, 2))
    with pytest.raises(runtime.InputError):
        model(x, -1)


def test_sizes_for_which_a_trace_does_not_hold_are_refused(module_of, check):
    module = module_of(lambda self, x, y, k: (x.sum() if x.shape[0] % 3 else x.max()) + y.sum() * k)
    n = Dim("n", min=4, max=20)
    sizes = {"x": {0: Dim.AUTO}, "y": {0: 2 * n + 1}, "k": Dim.DYNAMIC}
    program = torch.export.export(module, (torch.ones(4), torch.ones(9), 3), dynamic_shapes=sizes)
    model = compiler.compile(program)
    check(model, module, torch.randn(5), torch.randn(11), 7)
    for x, y in [(6, 9), (4, 10), (4, 7), (4, 43)]:
        with pytest.raises(runtime.InputError, match="as PyTorch assumed"):
            model(torch.ones(x), torch.ones(y), 2)
    with pytest.raises(ir.CompileError, match="as PyTorch assumed"):
        compiler.compile(program, shapes={"x": (3,)})


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: x + 1 if x.shape[0] == 1 else x * 2,
        lambda self, x: x * torch.tensor(2.0 if x.shape[0] > 1 else 3.0),
        lambda self, x: x.squeeze(),
        lambda self, x: x / x[:2].shape[0],
        lambda self, x: (x + 1,) if x.numel() > 4 else [x + 1],
        lambda self, x: x[1],
    ],
    ids=["branch", "constant", "squeeze", "slice", "container", "error"],
)
def test_a_size_of_one_is_refused_if_the_module_treats_it_apart(module_of, check, forward, capfd):
    module = module_of(forward)
    model = compiler.compile(module, example_inputs=(torch.ones(1, 4),), shapes={"x": ("n", 4)})
    assert not capfd.readouterr().err
    check(model, module, torch.randn(3, 4))
    with pytest.raises(runtime.InputError, match="another path if n is 1"):
        model(torch.ones(1, 4))


def test_only_the_small_sizes_that_take_another_path_are_refused(module_of, check):
    def forward(self, x):
        rows, columns = x.shape
        offsets = torch.arange(columns)[None]
        y = x.t().contiguous().t() + (offsets if rows == 1 else offsets.expand(rows, -1))
        y = torch.cond(y.sum() > 0, lambda y: y * y.shape[0], lambda y: -y, (y.flatten(),))
        return -y if rows == 1 and columns > 5 else y

    module, shapes = module_of(forward), {"x": ("n", "m")}
    model = compiler.compile(module, example_inputs=(torch.ones(2, 3),), shapes=shapes)
    for shape in [(1, 1), (1, 5), (4, 1), (2, 6)]:
        check(model, module, torch.randn(shape))
    for shape, message in [((1, 6), "another path if n is 1"), ((0, 3), "n must not be 0")]:
        with pytest.raises(runtime.InputError, match=message):
            model(torch.ones(shape))


def test_sizes_of_one_that_were_not_traced_are_refused(module_of, check):
    module, shapes = module_of(lambda self, x: x + 1), {"x": tuple("abcde")}
    model = compiler.compile(module, example_inputs=(torch.ones([2] * 5),), shapes=shapes)
    check(model, module, torch.randn(1, 2, 1, 2, 2))
    with pytest.raises(runtime.InputError, match="at most 2 of a, b, c, d, e may be 1"):
        model(torch.ones(1, 2, 1, 2, 1))


def test_tensors_cross_without_copies(module_of, check):
    module = module_of(lambda self, x: self.dense(x), dense=nn.Linear(4, 4).bfloat16())
    x = torch.randn(2, 4, dtype=torch.bfloat16, requires_grad=True)
    assert runtime.inputs.as_array(x).ctypes.data == x.data_ptr()
    check(compiler.compile(module, example_inputs=(x,)), module, x, tolerance=2**-7)


def test_complex_numbers_may_pass_within_a_model(module_of, check):
    def forward(self, x):
        spectra = torch.stft(x, 8, 2, window=torch.ones(8), return_complex=True)
        turned = torch.view_as_complex(x.view(2, 8, 2)) * self.turns[None, :8]
        filtered = torch.fft.irfft2(torch.fft.rfft2(x) * 2 + 1, norm="ortho")
        return spectra.abs(), torch.view_as_real(turned), filtered, torch.fft.ifft(x).imag

    module, x = module_of(forward, turns=torch.randn(9, dtype=torch.cfloat)), torch.randn(2, 16)
    check(compiler.compile(module, example_inputs=(x,)), module, x)


def test_random_numbers_have_their_distributions(module_of):
    module = module_of(lambda self, x: (torch.randn_like(x), torch.rand(4000), torch.randperm(50)))
    model = compiler.compile(module, example_inputs=(x := torch.ones(4000),))
    normal, uniform, order = model(x)
    np.testing.assert_allclose([normal.mean(), normal.std(), uniform.mean()], [0, 1, 0.5], atol=0.1)
    assert sorted(order) == list(range(50)) != order.tolist()
    assert (model(x)[0] != normal).any()


def test_resizing_breaks_ties_as_pytorch_does(module_of, check):
    def forward(self, x):
        modes = ("nearest", "nearest-exact")
        by_size = [functional.interpolate(x, (26, 14), mode=mode) for mode in modes]
        return *by_size, functional.interpolate(x, scale_factor=(3, 0.37))

    module, x = module_of(forward), torch.randn(1, 2, 4, 46)
    model = compiler.compile(module, example_inputs=(x,), shapes={"x": (1, 2, "h", "w")})
    for image in (x, torch.randn(1, 2, 22, 15)):
        check(model, module, image)


def test_tracing_leaves_tensors_that_are_not_buffers_as_they_were(module_of):
    def forward(self, x):
        return x + self.steps.add_(1) + self.totals[0].add_(1)

    module = module_of(forward, steps=torch.zeros(1), totals=[torch.zeros(1)])
    with pytest.raises(ir.CompileError, match="is mutated"):
        compiler.compile(module, example_inputs=(torch.ones(1),))
    assert module.steps.item() == module.totals[0].item() == 0


def test_a_negative_token_is_out_of_range():
    model = compiler.compile(nn.Embedding(4, 2), example_inputs=(torch.tensor([0]),))
    with pytest.raises(runtime.InputError, match="out of range"):
        model([-1])


def test_one_message_lists_all_that_is_missing(module_of):
    module = module_of(
        lambda self, x: self.net(x.erfinv().digamma()) + torch.fft.fft(x).exp().real,
        net=nn.Sequential(nn.BatchNorm1d(4), nn.Dropout()),
    )
    with pytest.raises(ir.UnsupportedError) as refusal:
        compiler.compile(module.train(), example_inputs=(torch.rand(2, 4),))
    for part in (
        "aten.erfinv",
        "aten.digamma",
        "on complex numbers",
        "dropout in training",
        ".eval()",
    ):
        assert part in str(refusal.value)


@pytest.mark.parametrize(
    ("forward", "options", "message"),
    [
        (lambda self, x: x, {"example_inputs": None}, "pass example_inputs"),
        (lambda self, x, y: x, {}, "do not fit the module's forward"),
        (lambda self, x: x, {"shapes": {"y": (2,)}}, "the model's inputs are 'x'"),
        (lambda self, x: x.view(2, 2), {"shapes": {"x": ("n",)}}, "axis 0 of 'x' cannot vary"),
        (lambda self, x: x if x.sum() > 0 else -x, {}, "torch.export cannot trace"),
        (lambda self, x: x.add_(1), {}, "a change to an input in place"),
        (lambda self, x: functional.interpolate(x[None, None], None, 2.1), {}, "give the size"),
        (lambda self, x: functional.alpha_dropout(x, training=True), {}, r"call \.eval"),
        (lambda self, x: None, {}, "gives no tensor"),
    ],
)
def test_mistakes_are_explained(module_of, forward, options, message):
    with pytest.raises(ir.CompileError, match=message):
        compiler.compile(module_of(forward), **{"example_inputs": (torch.ones(4),)} | options)
