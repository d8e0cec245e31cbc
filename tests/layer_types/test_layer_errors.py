"""Bad settings and shapes give an error that names the layer and the cause."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import caffelab as caffe
from tests.support.fork_cases import ALL_CASES
from tests.support.layer_cases import MAPS, Case, format_convolution_param, format_dims
from tests.support.nets import define_inputs, define_layer

SSD = [(1, 8), (1, 4), (1, 2, 8)]
INVALID_LAYERS = [
    ("Accuracy", "accuracy_param { top_k: 5 }", [(3, 4), (3,)], "top_k.*4 classes"),
    ("Accuracy", "", [(3, 4), np.array([0, 4, 0])], "label 4.*ignore_label"),
    ("Accuracy", "", [(3, 4), (4,)], "one label for each"),
    ("ArgMax", "argmax_param { top_k: 5 axis: 1 }", [MAPS], "top_k.*4 values"),
    ("BatchReindex", "", [MAPS, np.array([2])], "index 2.*batch size is 2"),
    ("Clip", "clip_param { min: 1 max: 0 }", [MAPS], "min.*above"),
    ("Clip", "", [MAPS], "give `min` and `max`"),
    (
        "Convolution",
        format_convolution_param("kernel_size: 3 pad: 100000 stride: 100000"),
        [MAPS],
        "with its padding.*limit",
    ),
    (
        "Deconvolution",
        format_convolution_param("kernel_size: 3 pad: 199990 stride: 100000"),
        [MAPS],
        "with its padding.*limit",
    ),
    (
        "Im2col",
        format_convolution_param("kernel_size: 3 pad: 100000 stride: 100000"),
        [MAPS],
        "with its padding.*limit",
    ),
    ("Pooling", "pooling_param { kernel_size: 100000 stride: 100000 }", [MAPS], "with its padding.*limit"),
    ("ContrastiveLoss", "", [(3, 2), (3, 2), (2,)], "one label for each sample"),
    ("Crop", "crop_param { offset: 2 }", [MAPS, (1, 1, 4, 4)], r"must fit.*\[2, 2\]"),
    ("Crop", "crop_param { offset: [0, 0, 0] }", [MAPS, MAPS], "3 `offset`"),
    ("Embed", "embed_param { num_output: 2 input_dim: 3 }", [np.array([np.nan])], "index nan"),
    ("Embed", "embed_param { num_output: 2 }", [(2,)], "input_dim"),
    ("EuclideanLoss", "", [(3, 2), (2, 3)], "as many samples"),
    ("Exp", "exp_param { base: 0 }", [MAPS], "base"),
    ("Filter", "", [MAPS, (2, 2)], "one value for each sample"),
    ("HingeLoss", "", [(1, 4), np.array([-1])], "label -1"),
    ("InfogainLoss", "", [(3, 4), (3,)], "third bottom"),
    ("InfogainLoss", "", [(3, 4), (3,), (3, 3)], "4×4"),
    ("InfogainLoss", 'infogain_loss_param { source: "absent" }', [(3, 4), (3,)], "absent"),
    ("LSTM", "", [(3, 2, 4), (3, 2)], "num_output"),
    ("LSTM", "recurrent_param { num_output: 2 }", [(3, 2, 4), (2, 3)], "steps × streams"),
    ("LSTM", "recurrent_param { num_output: 2 expose_hidden: true }", [(3, 2, 4), (3, 2)], "4 `bottom`.*3 `top`"),
    ("RNN", "recurrent_param { num_output: 2 }", [(3, 2, 4), (3, 2), (3, 5)], "static input"),
    ("PReLU", "", [(3,)], "channel axis"),
    ("Reshape", f"reshape_param {{ shape {format_dims(-1, -1)} }}", [MAPS], "only one"),
    ("Reshape", f"reshape_param {{ shape {format_dims(7, -1)} }}", [MAPS], "240 values"),
    ("Reshape", f"reshape_param {{ shape {format_dims(0, 0, 0)} }}", [(2, 3)], "copies an axis"),
    ("SPP", "spp_param { pyramid_height: 4 }", [MAPS], "too small"),
    ("SPP", "spp_param { pyramid_height: 4000000000 }", [MAPS], "pyramid_height"),
    ("Tile", "", [MAPS], "tiles"),
    ("Axpy", "", [(2, 1), MAPS, MAPS], "one value for each map"),
    ("BN", "bn_param { bn_mode: LEARN frozen: true }", [MAPS], "two layers.*bn_mode.*frozen"),
    ("Convolution", format_convolution_param("kernel_size: 2 hole: 2 dilation: 2"), [MAPS], "not both"),
    (
        "Convolution",
        format_convolution_param(f"kernel_size: 2 stride_shape {format_dims(2, 2)}"),
        [MAPS],
        "only NdConvolution",
    ),
    ("CropCenter", "crop_center_param { crop_size: [0, 2, 0, 0] }", [MAPS], "leaves nothing"),
    ("DetectionOutput", "", SSD, "num_classes"),
    ("DetectionOutput", "detection_output_param { num_classes: 3 }", SSD, "3 scores.*1×4.*1×2×8"),
    ("DetectionOutput", "detection_output_param { num_classes: 2 nms_param { eta: 0 } }", SSD, "eta"),
    ("Interp", "interp_param { height: 3 }", [MAPS], "zoom_factor"),
    ("Interp", "interp_param { zoom_factor: 2 pad_beg: 1 }", [MAPS], "only crop"),
    ("Interp", "interp_param { zoom_factor: 2 pad_end: -5 }", [MAPS], "nothing is left"),
    ("Interp", "interp_param { zoom_factor: 100000 }", [MAPS], "limit"),
    ("Lstm", "lstm_param { num_output: 2 batch_size: 2 }", [(3, 4)], "batch_size"),
    ("NdConvolution", format_convolution_param("kernel_size: 2"), [MAPS], "does not read `kernel_size`"),
    ("NdPooling", f"pooling_param {{ kernel_shape {format_dims(2, 2, 2)} }}", [MAPS], "one `dim` for each"),
    ("Permute", "permute_param { order: [1, 1] }", [MAPS], "none twice"),
    ("Permute", "permute_param { order: 4 }", [MAPS], "must name axes"),
    ("Permute", "permute_param { order: -1 }", [MAPS], "-1"),
    ("PriorBox", "", [MAPS, MAPS], "min_size"),
    ("PriorBox", "prior_box_param { min_size: 4 max_size: 4 }", [MAPS, MAPS], "above"),
    ("PriorBox", "prior_box_param { min_size: 4 aspect_ratio: 0 }", [MAPS, MAPS], "aspect_ratio.*positive"),
    ("PriorBox", "prior_box_param { min_size: 4 step: 2 step_h: 2 }", [MAPS, MAPS], "`step`, or both"),
    ("PSROIPooling", "psroi_pooling_param { spatial_scale: 1 output_dim: 2 group_size: 2 }", [MAPS, (1, 5)], "8 chan"),
    ("Reorg", "reorg_param { stride: 2 }", [MAPS], "does not divide"),
    ("ROIPooling", "", [MAPS, (1, 5)], "pooled_h"),
    ("ROIPooling", "roi_pooling_param { pooled_h: 1 pooled_w: 1 }", [MAPS, (1, 4)], "R×5"),
    ("ShuffleChannel", "shuffle_channel_param { group: 3 }", [MAPS], "must divide"),
    ("SoftmaxWithLoss", "loss_param { weight_by_label_freqs: true }", [(3, 4), (3,)], "0 `class_weighting`"),
    ("Upsample", "upsample_param { upsample_h: 9 upsample_w: 9 }", [MAPS], "two layers.*mask"),
    ("Upsample", "upsample_param { scale: 3 pad_out_h: true }", [MAPS, MAPS], "scale of 2"),
    ("Upsample", "", [MAPS, np.full(MAPS, 120)], "index 120"),
    ("Yolov3DetectionOutput", "yolov3_detection_output_param { num_classes: 2 }", [MAPS], "mask_group_num"),
    ("Yolov3DetectionOutput", "yolov3_detection_output_param { num_classes: 2 }", [MAPS, MAPS], "3 `mask`"),
    ("YoloDetectionOutput", "yolo_detection_output_param { num_classes: 2 }", [MAPS], "biases"),
]


@pytest.mark.parametrize(
    ("layer_type", "fields", "bottoms", "message"), INVALID_LAYERS, ids=[row[0] for row in INVALID_LAYERS]
)
def test_the_error_names_the_layer_and_the_cause(layer_type, fields, bottoms, message):
    with pytest.raises(caffe.CaffeLabError, match=f"line {len(bottoms) + 1}, layer 'it'.*{message}"):
        Case(layer_type, fields, bottoms).build_net().forward()


def get_shapes(case):
    return [x if isinstance(x, tuple) else x.shape for x in case.bottoms]


def mutate_case(case, random):
    """Return `case` with some sizes, ranks and integer settings replaced at random."""
    sizes = {random.integers(1, 7): random.integers(0, 5) for _ in range(random.integers(3))}
    rank = random.choice([9, 9, 9, 0, 1, 2, 3])
    shapes = [tuple(sizes.get(n, n) for n in s[: rank if random.random() < 0.8 else 9]) for s in get_shapes(case)]
    fields = re.sub(
        r"-?\d+(?=[ ,\]])", lambda n: n[0] if random.random() < 0.85 else str(random.integers(-2, 5)), case.settings
    )
    return case._replace(bottoms=shapes, settings=fields)


def is_mutated(mutant, case):
    return (mutant.bottoms, mutant.settings) != (get_shapes(case), case.settings)


def try_passes(case, random):
    """Run forward and backward on random inputs. Return the CaffeLabError, or None if there is none."""
    bottoms = {f"x{index}": shape for index, shape in enumerate(get_shapes(case))}
    text = define_inputs(**bottoms) + define_layer("it", case.layer_type, " ".join(bottoms), case.tops, case.settings)
    try:
        net = caffe.Net.from_text(text, dtype=np.float64)
        tops = net.forward(**{name: random.random(shape) for name, shape in bottoms.items()})
        net.backward(**dict.fromkeys(tops, 1))
    except caffe.CaffeLabError as error:
        return error
    assert {name: net.blobs[name].diff.shape for name in bottoms} == bottoms
    return None


@settings(max_examples=10 * settings().max_examples)
@given(st.sampled_from(ALL_CASES), st.integers(0, 10**9))
def test_mutated_layer_runs_or_raises_an_error_with_its_line(case, seed):
    random = np.random.default_rng(seed)
    mutant = mutate_case(case, random)
    if error := try_passes(mutant, random):
        assert is_mutated(mutant, case), error
        assert f"line {len(case.bottoms) + 1}" in str(error)
        assert "array in place of" not in str(error)  # That would be a bug in the layer.


def test_mutations_include_both_valid_and_invalid_layers():
    random = np.random.default_rng(0)
    mutants = [mutant for case in ALL_CASES * 3 if is_mutated(mutant := mutate_case(case, random), case)]
    runs = [try_passes(mutant, random) is None for mutant in mutants]
    assert len(runs) > len(ALL_CASES)
    assert 0.3 < np.mean(runs) < 0.9
