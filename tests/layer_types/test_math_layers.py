"""What the table of cases does not show about the types in math_cases.py: defaults, training, semantics and errors."""

import numpy as np
import pytest

import caffelab as caffe
from caffelab.analysis.forms.type_choices import list_compatible_types
from tests.support.layer_cases import MAPS
from tests.support.math_cases import MATH_CASES, TOKENS, create_case
from tests.support.nets import assert_close, define_inputs, define_layer, randomize_net


@pytest.mark.parametrize("shape", [MAPS, TOKENS, (2, 3)])
def test_each_type_with_one_bottom_can_be_inserted_without_settings(shape):
    net = randomize_net(caffe.Net.from_text(define_inputs(x=shape) + define_layer("y", "TanH", "x", "y")), 0)
    for layer_type in {case.layer_type for case in MATH_CASES} & set(list_compatible_types(1, 1)):
        net.insert("y", layer_type, name="inserted")
        (top,) = net.forward().values()
        assert np.isfinite(top).all(), layer_type
        assert isinstance(net.graph.get_node("inserted").layer.describe([shape]), str)
        net.undo()


@pytest.mark.parametrize("engine", ["tuned", "plain"])
def test_batch_normalization_trains_as_in_pytorch(engine):
    torch = pytest.importorskip("torch")
    case = create_case("BatchNormalization", "momentum: 0.25", [MAPS], None)
    net, module = case.build_net(phase=caffe.TRAIN, engine=engine), torch.nn.BatchNorm2d(4, momentum=0.25)
    tensors = list(module.state_dict().values())[:4]
    for tensor, blob in zip(tensors, net.params["it"], strict=True):
        tensor.copy_(torch.tensor(blob.data))
    for x in torch.randn(2, *MAPS, generator=torch.Generator().manual_seed(0)):
        assert_close(net.forward(x0=x.numpy())["y"], module(x).detach().numpy(), 1e-5)
    for tensor, blob in zip(tensors, net.params["it"]):
        assert_close(blob.data, tensor.numpy(), 1e-6)


def test_a_users_class_replaces_a_built_in_type_and_its_settings(register):
    class Scaled(caffe.ArrayLayer):
        class Param:
            factor: float = 1

        def forward(self, run):
            return [run.bottoms[0] * self.param.factor]

    register("GELU", Scaled)
    assert create_case("GELU", "factor: 3", [(1,)], None).build_net().forward(x0=2)["y"] == 6


@pytest.mark.parametrize(
    ("layer_type", "fields", "bottoms", "expected"),
    [
        ("MatMul", "transpose_b: true", [(2, 3, 4, 5), (3, 6, 5)], [[0, 1, 2, None], [1, 3, None]]),
        ("MatMul", "", [(5,), (2, 5, 6)], [[None], [0, None, 1]]),
        ("Einsum", 'equation: "...ij,jk->k...i"', [(2, 3, 4), (4, 5)], [[1, 2, None], [None, 0]]),
        ("Reduce", "axis: 1 keep_dims: false", [TOKENS], [[0, None, 1]]),
        ("ArgReduce", "axis: -2", [TOKENS], [[0, None, 2]]),
    ],
)
def test_map_axes(layer_type, fields, bottoms, expected):
    assert (
        create_case(layer_type, fields, bottoms, None).build_net().graph.nodes[-1].layer.map_axes(bottoms) == expected
    )


@pytest.mark.parametrize(
    ("layer_type", "fields", "bottoms", "message"),
    [
        ("Add", "", [(2, 3), (2,)], "must broadcast"),
        ("Mul", "scalar: 2", [(2,), (2,)], "two bottoms and a `scalar`"),
        ("Logical", "operation: AND", [(2,)], "takes 2 `bottom`"),
        ("MatMul", "", [(2, 3), (2, 3)], "3 columns"),
        ("Einsum", 'equation: "ij,jk"', [(2, 3), (2, 3)], "named 'j'"),
        ("Einsum", 'equation: "ij->k"', [(2, 3)], "output term"),
        ("Einsum", 'equation: "ijk"', [(2, 3)], "does not match"),
        ("LayerNorm", "axis: 1 num_axes: 3", [TOKENS], "num_axes: 3"),
        ("GroupNorm", "group: 3", [MAPS], "divisor of its 4 channels"),
        ("BatchNormalization", "momentum: 2", [MAPS], "`momentum` must be"),
        ("Reduce", "axis: [1, -3]", [MAPS], "an axis twice"),
        ("TopK", "k: 5", [MAPS], r"`k` must be in \[1, 4\]"),
    ],
)
def test_errors_name_the_layer_and_the_cause(layer_type, fields, bottoms, message):
    with pytest.raises(caffe.CaffeLabError, match=f"(?s)layer 'it'.*{message}"):
        create_case(layer_type, fields, bottoms, None).build_net()


@pytest.mark.parametrize("size", [(9, 14), (8, 16), (15, 17), (127, 258), (128, 256), (255, 257)])
def test_max_pool_indices_match_pytorch_at_the_limits_of_narrow_integers(size):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).integers(3, size=(2, 3, *size)).astype(np.float32)
    settings = "max_pool_param { kernel_size: 3 stride: 2 pad: 1 }"
    net = caffe.Net.from_text(define_inputs(x=x.shape) + define_layer("pool", "MaxPool", "x", "y indices", settings))
    expected = torch.nn.functional.max_pool2d(torch.from_numpy(x), 3, 2, 1, return_indices=True)
    np.testing.assert_equal(net.forward(x=x), {"y": expected[0].numpy(), "indices": expected[1].numpy()})


def test_a_discarded_operand_gets_no_gradient_even_from_an_infinite_diff():
    net = caffe.Net.from_text(define_inputs(a=(4,), b=(4,)) + define_layer("y", "Maximum", "a b", "y"))
    net.forward(a=[1, 0, 2, 0], b=[0, 1, 2, 1])
    gradients = net.backward(y=[np.inf, np.nan, -3, -1])
    np.testing.assert_equal(gradients, {"a": np.array([np.inf, 0, -1.5, 0]), "b": np.array([0, np.nan, -1.5, -1])})


@pytest.mark.parametrize(("width", "index_count"), [(1, 300), (5, 20), (5, 300), (40, 300)])
def test_the_gradient_of_a_gather_sums_its_repeated_rows(width, index_count):
    random = np.random.default_rng(0)
    indices, dy = random.integers(6, size=(2, index_count)), random.standard_normal((2, index_count, width))
    text = define_inputs(table=(7, width), indices=indices.shape) + define_layer("y", "Gather", "table indices", "y")
    net = caffe.Net.from_text(text)
    net.forward(indices=indices)
    expected = [dy[indices == row].sum(0) for row in range(7)]
    assert_close(net.backward(y=dy)["table"], np.array(expected), 1e-5)
