"""Each built-in layer against PyTorch, and the properties that all of them share."""

import re

import numpy as np
import pytest

import caffelab as caffe
from tests.support.fork_cases import ALL_CASES
from tests.support.layer_cases import MAPS, run_forward_backward
from tests.support.nets import assert_close, define_inputs, define_layer
from tests.support.paths import REPOSITORY_ROOT


@pytest.mark.parametrize("case", [case for case in ALL_CASES if case.reference], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64], ids=["tuned", "plain"])
def test_values_and_gradients_match_pytorch(case, dtype):
    torch = pytest.importorskip("torch")
    net, top_diffs, blobs = run_forward_backward(case.build_net(dtype=dtype))
    tensors = [torch.tensor(blob.data, dtype=torch.float64, requires_grad=True) for blob in blobs]
    tops = case.reference(torch.nn.functional, *tensors)
    # In float32, ContrastiveLoss adds Caffe's 1e-4 to each distance.
    tolerance = 1e-7 if dtype == np.float64 else 1e-4 if case.layer_type == "ContrastiveLoss" else 1e-5
    for name, top in zip(case.tops.split(), tops if isinstance(tops, tuple) else [tops], strict=True):
        assert_close(net.blobs[name].data, top.detach().double().numpy(), tolerance, name)
        if top.requires_grad:
            top.backward(torch.tensor(top_diffs[name]), retain_graph=True)
    for index, (blob, tensor) in enumerate(zip(blobs, tensors)):
        assert_close(blob.diff, np.zeros(blob.shape) if tensor.grad is None else tensor.grad.numpy(), tolerance, index)


@pytest.mark.parametrize("case", [case for case in ALL_CASES if case.bottoms and case.tops], ids=str)
def test_in_place_on_channels_last_input_gives_the_same_results(case):
    reference = case.build_net()
    shapes = {name: reference.blobs[name].shape for name in reference.inputs}
    # The kernels run a Concat of maps, and its top is channels last.
    text = define_inputs(**shapes)
    for name, shape in shapes.items():
        text += define_layer(f"via {name}", "Concat" if len(shape) == 4 else "Split", name, f"{name}c")
    tops = ["x0c", *case.tops.split()[1:]]
    net = caffe.Net.from_text(
        text + define_layer("it", case.layer_type, " ".join(f"{x}c" for x in shapes), " ".join(tops), case.settings)
    )
    for blob, other in zip(net.layer_dict["it"].blobs, reference.layer_dict["it"].blobs):
        blob.data[...] = other.data
    caffe.set_random_seed(0)
    _, top_diffs, blobs = run_forward_backward(reference)
    caffe.set_random_seed(0)
    outputs = net.forward(**{name: reference.blobs[name].data for name in shapes})
    net.backward(**{top: top_diffs[name] for top, name in zip(tops, case.tops.split())})
    for top, name in zip(tops, case.tops.split()):
        assert_close(outputs[top], reference.blobs[name].data, 1e-5)
    for blob, other in zip([*map(net.blobs.get, shapes), *net.layer_dict["it"].blobs], blobs, strict=True):
        assert_close(blob.diff, other.diff, 1e-5)


@pytest.mark.parametrize("case", ALL_CASES, ids=str)
def test_an_empty_batch_runs_and_gives_no_gradient(case):
    shapes = [x if isinstance(x, tuple) else x.shape for x in case.bottoms]
    if case.layer_type in ("ROIPooling", "PSROIPooling", "BatchReindex"):
        shapes[1] = (0, *shapes[1][1:])
    elif case.layer_type == "LSTMUnit":
        shapes = [(1, 0, *shape[2:]) for shape in shapes]
    else:
        shapes = [(0, *shape[1:]) if shape and shape[0] == shapes[0][0] else shape for shape in shapes]
    net, _, blobs = run_forward_backward(case._replace(bottoms=shapes).build_net())
    for name in case.tops.split():
        assert np.isfinite(net.blobs[name].data).all()
    if 0 in net.blobs[next(iter(net.blobs))].shape:
        assert not any(blob.diff.any() for blob in blobs[len(shapes) :])


def test_the_manual_lists_every_type():
    words = re.findall(r"\w+", (REPOSITORY_ROOT / "docs" / "layers.md").read_text("utf-8"))
    assert set(caffe.layer_type_list()) <= set(words)


def test_all_bvlc_types_are_registered():
    names = """AbsVal Accuracy ArgMax BNLL BatchNorm BatchReindex Bias Clip Concat ContrastiveLoss Convolution Crop Data
    Deconvolution Dropout DummyData ELU Eltwise Embed EuclideanLoss Exp Filter Flatten HDF5Data HDF5Output HingeLoss
    Im2col ImageData InfogainLoss InnerProduct Input LRN LSTM LSTMUnit Log MVN MemoryData MultinomialLogisticLoss PReLU
    Parameter Pooling Power Python RNN ReLU Reduction Reshape SPP Scale Sigmoid SigmoidCrossEntropyLoss Silence Slice
    Softmax SoftmaxWithLoss Split Swish TanH Threshold Tile WindowData"""
    assert len(set(names.split()) & set(caffe.layer_type_list())) == 61


def test_filter_may_select_no_samples_and_silence_hides_an_output():
    text = (
        define_inputs(x=(3, 2), keep=(3,))
        + define_layer("it", "Filter", "x keep", "y")
        + define_layer("act", "TanH", "y", "z")
    )
    net = caffe.Net.from_text(
        text + define_layer("other", "AbsVal", "x", "unused") + define_layer("hush", "Silence", "unused", "")
    )
    assert net.outputs == ["z"]
    for keep in ([0, 0, 0], [1, 0, -2], [1, 1, 1]):
        assert net.forward(x=0, keep=keep)["z"].shape == (np.count_nonzero(keep), 2)
        assert net.backward(z=1)["x"][:, 1].tolist() == np.not_equal(keep, 0).tolist()


def test_v1_types_of_forks_are_upgraded():
    text = """input: "x" input_dim: [1, 1, 2, 2]
        layers { name: "up" type: INTERP bottom: "x" top: "y" interp_param { zoom_factor: 2 } }
        layers { name: "pad" type: POOLING bottom: "y" top: "p" pooling_param { kernel_size: 3 pad: 2 } }
        layers { name: "cut" type: CROP bottom: "p" bottom: "y" top: "z" }"""
    assert caffe.Net.from_text(text).forward(x=[[0, 2], [4, 6]])["z"].tolist() == [[[[3, 4, 4], [5, 6, 6], [5, 6, 6]]]]


def test_performance_fields_do_not_change_results():
    def compute_output(net_fields="", layer_fields="", conv_fields="", norm_fields=""):
        settings = f"convolution_param {{ num_output: 2 kernel_size: 3 weight_filler {{ value: 1 }} {conv_fields} }}"
        text = (
            net_fields + define_inputs(x=MAPS) + define_layer("conv", "Convolution", "x", "c", layer_fields + settings)
        )
        text += define_layer("norm", "BatchNorm", "c", "y", f"batch_norm_param {{ {norm_fields} }}")
        return caffe.Net.from_text(text).forward(x=1)["y"]

    tuned = compute_output(
        'default_forward_type: FLOAT16 global_grad_scale: 1000 eltwise_mem_sharing: true engine: "MKLDNN" ',
        'forward_math: FLOAT cudnn_math_override: 1 engine: "CAFFE" ',
        'engine: MKL2017 cudnn_convolution_algo_seeker: GET conv_algos_override: "1,1,1"',
        "engine: CUDNN",
    )
    np.testing.assert_array_equal(tuned, compute_output())
    with pytest.raises(caffe.CaffeLabError, match="no field 'relu'"):  # Intel's fused ReLU would change the result.
        compute_output(conv_fields="relu: true")
