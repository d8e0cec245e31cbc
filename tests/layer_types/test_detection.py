"""The layers of detectors, against loops over single boxes."""

import sys
from itertools import product
from math import exp, sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffelab as caffe
from tests.support.layer_cases import Case
from tests.support.nets import assert_close

seeds = st.integers(0, 10**6)


def compute_top(layer_type, settings, bottoms, **options):
    return Case(layer_type, settings, bottoms).build_net(**{"dtype": np.float64} | options).forward()["y"]


def compute_iou(a, b, extra=0):
    width, height = (min(a[i + 2], b[i + 2]) - max(a[i], b[i]) + extra for i in (0, 1))
    areas = [(box[2] - box[0] + extra) * (box[3] - box[1] + extra) for box in (a, b)]
    return width * height / (sum(areas) - width * height) if width > 0 and height > 0 else 0


def create_box(x, y, width, height):
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def sigmoid(x):
    return 1 / (1 + exp(-x))


def test_prior_box_order_matches_the_fork():
    settings = (
        "prior_box_param { min_size: [4.9, 8] max_size: [9.5, 18] aspect_ratio: [2, 0.5, 1] variance: [1, 2, 3, 4] }"
    )
    y = compute_top("PriorBox", settings, [(3, 1, 2, 3), (3, 3, 20, 60)])
    boxes = [
        create_box((column + 0.5) * 20 / 60, (row + 0.5) * 10 / 20, width / 60, height / 20)
        for row, column, (m, both) in product(range(2), range(3), [(4, 6), (8, 12)])
        for width, height in [(m, m), (both, both), (m * sqrt(2), m / sqrt(2)), (m / sqrt(2), m * sqrt(2))]
    ]
    assert_close(y, [[np.ravel(boxes), [1, 2, 3, 4] * 48]], 1e-9)


def test_prior_boxes_follow_their_settings_and_a_reshape():
    settings = "min_size: 8 aspect_ratio: 4 flip: false clip: true img_h: 10 img_w: 20 step: 6 offset: 0.25"
    net = Case("PriorBox", f"prior_box_param {{ {settings} }}", [(1, 1, 1, 1), (1, 1, 7, 7)]).build_net()
    assert_close(net.forward()["y"], [[[0, 0, 0.275, 0.55, 0, 0, 0.475, 0.35], [0.1] * 8]], 1e-6)
    net.blobs["x0"].reshape(1, 1, 1, 2)
    assert_close(net.forward()["y"][0, 0, 8:12], [0.175, 0, 0.575, 0.55], 1e-6)


def decode_box(code, prior, t):
    width, height = prior[2:] - prior[:2]
    x, y = (prior[2:] + prior[:2]) / 2
    if code == "CENTER_SIZE":
        return create_box(x + t[0] * width, y + t[1] * height, exp(t[2]) * width, exp(t[3]) * height)
    return prior + t * ([width, height] * 2 if code == "CORNER_SIZE" else 1)


@given(
    seeds,
    st.sampled_from(["CORNER", "CENTER_SIZE", "CORNER_SIZE"]),
    st.tuples(st.booleans(), st.booleans(), st.integers(-1, 2)),
    st.tuples(
        *[st.sampled_from(choices) for choices in ([None, 0, 3, 9], [-1, 0, 2, 7], [None, 0.5, 2], [0, 0.25, 0.75])]
    ),
    st.sampled_from([1, 0.75]),
)
def test_detection_output(seed, code, flags, limits, eta):
    (shared, encoded, background), (top_k, keep, min_score, nms), random = flags, limits, np.random.default_rng(seed)
    offsets = random.normal(0, 0.3, (2, 14, 1 if shared else 3, 4))
    scores = random.integers(0, 9, (2, 14, 3)) / 8  # with ties
    priors = np.array([create_box(*random.uniform(0.4, 0.6, 4)) for _ in range(14)])
    variances, rows = random.uniform(0.1, 0.3, (14, 4)), []
    for image in range(2):
        candidates = []
        for label in sorted({0, 1, 2} - {background}):
            ranked = sorted(range(14), key=lambda q: -scores[image, q, label])
            selected, threshold = [], nms
            for q in [q for q in ranked if min_score is None or scores[image, q, label] > min_score][:top_k]:
                box = decode_box(
                    code, priors[q], offsets[image, q, 0 if shared else label] * (1 if encoded else variances[q])
                )
                if all(compute_iou(box, other) <= threshold for other in selected):
                    selected.append(box)
                    candidates.append([image, label, scores[image, q, label], *box])
                    threshold *= eta if threshold > 0.5 else 1
        best = sorted(candidates, key=lambda row: -row[2])[: None if keep < 0 else keep]
        rows += [row for row in candidates if row in best]
    settings = f"""detection_output_param {{
        num_classes: 3 share_location: {shared} variance_encoded_in_target: {encoded} code_type: {code}
        background_label_id: {background} keep_top_k: {keep}
        {f"confidence_threshold: {min_score}" * (min_score is not None)}
        nms_param {{ nms_threshold: {nms} eta: {eta} {f"top_k: {top_k}" * (top_k is not None)} }} }}"""
    bottoms = [offsets.reshape(2, -1), scores.reshape(2, -1), np.reshape([priors, variances], (1, 2, -1))]
    assert_close(compute_top("DetectionOutput", settings, bottoms), [[rows or [[0, *[-1] * 6], [1, *[-1] * 6]]]], 1e-9)


def test_detection_output_reshapes_at_each_pass_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = """detection_output_param { num_classes: 2 confidence_threshold: 0.5 visualize: true save_file: "a.avi"
        save_output_param { output_directory: "out" output_format: "VOC" label_map_file: "/absent"
                            resize_param { resize_mode: WARP interp_mode: [LINEAR, AREA] } } }"""
    priors = np.array([[[0, 0, 1, 1, 2, 2, 3, 3], [1] * 8]])
    net = Case("DetectionOutput", settings, [np.zeros((1, 8)), (1, 4), priors]).build_net()
    assert net.blobs["y"].shape == (1, 1, 1, 7)
    for scores, candidates in (([0, 0.75, 0, 1], [1, 0.75]), ([0, np.nan, 0, 1], [1]), ([1, 0, 1, 0], [-1])):
        assert net.forward(x1=[scores])["y"][0, 0, :, 2].tolist() == candidates
        assert not net.backward(y=1)["x1"].any()
    assert not list(tmp_path.iterdir())


@given(seeds, st.sampled_from([0.125, 0.5, 2]), st.integers(1, 2))
def test_yolo_detection_output(seed, min_score, count):
    bottoms, candidates = [np.random.default_rng(seed).normal(size=(2, 16, side, side)) for side in (3, 2)][:count], []
    for x in bottoms:
        side = x.shape[3]
        for image, row, column, anchor in np.ndindex(2, side, side, 2):
            tx, ty, tw, th, objectness, *classes = x[image, 8 * anchor : 8 * anchor + 8, row, column]
            score = sigmoid(objectness) * exp(max(classes)) / sum(map(exp, classes))
            box = create_box(
                column + sigmoid(tx), row + sigmoid(ty), exp(tw) * (1 + 2 * anchor), exp(th) * (2 + 2 * anchor)
            )
            candidates += [[0, np.argmax(classes) + 1, score, *np.divide(box, side)]] * (score >= min_score)
    rows = []
    for row in sorted(candidates, key=lambda row: -row[2]):
        rows += [row] * all(compute_iou(row[3:], other[3:]) < 0.25 for other in rows)
    settings = f"num_classes: 3 num_box: 2 biases: [1, 2, 3, 4] nms_threshold: 0.25 confidence_threshold: {min_score}"
    y = compute_top("YoloDetectionOutput", f"yolo_detection_output_param {{ {settings} }}", bottoms)
    assert_close(y, [[rows or [[0, *[-1] * 6], [1, *[-1] * 6]]]], 1e-9)


@given(seeds, st.sampled_from([0.25, 0.5, 2]))
def test_yolov3_detection_output(seed, min_score):
    bottoms, candidates = [np.random.default_rng(seed).normal(size=(2, 16, side, side)) for side in (2, 4)], []
    for x, anchors in zip(bottoms, ([(30, 20), (12, 40)], [(4, 6), (9, 5)])):
        side = x.shape[3]
        for image, row, column, anchor in np.ndindex(2, side, side, 2):
            tx, ty, tw, th, objectness, *classes = x[image, 8 * anchor : 8 * anchor + 8, row, column]
            size = np.exp([tw, th]) * anchors[anchor] / 64
            box = create_box((column + sigmoid(tx)) / side, (row + sigmoid(ty)) / side, *size)
            scores = [sigmoid(objectness) * sigmoid(logit) for logit in classes]
            candidates += [[0, label, score, *box] for label, score in enumerate(scores, 1) if score > min_score]
    rows = []
    for row in sorted(candidates, key=lambda row: -row[2]):
        rows += [row] * all(compute_iou(row[3:], other[3:]) < 0.25 for other in rows)
    settings = f"""yolov3_detection_output_param {{ num_classes: 3 num_box: 2 biases: [4, 6, 9, 5, 30, 20, 12, 40]
        mask: [2, 3, 0, 1] anchors_scale: [32, 16] nms_threshold: 0.25 confidence_threshold: {min_score} }}"""
    y = compute_top("Yolov3DetectionOutput", settings, bottoms)
    assert_close(y, [[rows or [[0, *[-1] * 6], [1, *[-1] * 6]]]], 1e-9)


PROPOSAL = """python_param { module: "rpn.proposal_layer" layer: "ProposalLayer" param_str: "%s" }"""


@pytest.mark.parametrize(
    ("text", "scales"),
    [("'feat_stride': 16", [8, 16, 32]), (r"feat_stride: 16 \n'scales': !!python/tuple [2, 4]", [2, 4])],
)
def test_built_in_proposal_layer_replaces_the_missing_module(text, scales, monkeypatch):
    monkeypatch.setitem(sys.modules, "caffe", caffe)
    random, anchors = np.random.default_rng(0), list(product([(23, 12), (16, 16), (11, 22)], scales))
    scores, offsets = random.random((1, 2 * len(anchors), 4, 5)), random.normal(0, 0.6, (1, 4 * len(anchors), 4, 5))
    candidates = []
    for row, column, (index, (size, scale)) in product(range(4), range(5), enumerate(anchors)):
        (width, height), (dx, dy, dw, dh) = np.multiply(size, scale), offsets[0, 4 * index : 4 * index + 4, row, column]
        left, top = 7.5 - (width - 1) / 2 + 16 * column, 7.5 - (height - 1) / 2 + 16 * row
        box = create_box(
            left + width / 2 + dx * width, top + height / 2 + dy * height, width * exp(dw), height * exp(dh)
        )
        box = np.clip(box, 0, [79, 63] * 2)
        candidates += [(scores[0, len(anchors) + index, row, column], box)] * int(min(box[2:] - box[:2]) + 1 >= 24)
    selected = []
    for score, box in sorted(candidates, key=lambda pair: -pair[0]):
        selected += [(score, box)] * all(compute_iou(box, other, 1) < 0.7 for _, other in selected)
    case = Case("Python", PROPOSAL % text, [scores, offsets, np.array([[64, 80, 1.5]])], tops="y z")
    tops = case.build_net(dtype=np.float64).forward()
    assert_close(tops["y"], [[0, *box] for _, box in selected], 1e-9)
    assert_close(tops["z"], [[score] for score, _ in selected], 1e-9)
    with pytest.raises(caffe.CaffeLabError, match=r"param_str.*ratios"):
        case._replace(settings=PROPOSAL % "feat_stride: 8, ratios: [1]").build_net()


def test_the_first_maximum_of_a_region_gets_its_gradient():
    settings = "roi_pooling_param { pooled_h: 1 pooled_w: 1 }"
    net = Case(
        "ROIPooling", settings, [np.array([[[[-3, -1], [-1, -1]]]]), np.array([[0, 0, 0, 1, 1]] * 2)]
    ).build_net()
    assert net.forward()["y"].ravel().tolist() == [-1, -1]
    assert net.backward(y=1)["x0"].ravel().tolist() == [0, 2, 0, 0]
    for region, message in (([1, 0, 0, 1, 1], "index 1.*batch size is 1"), ([0, 0, np.nan, 1, 1], "NaN")):
        with pytest.raises(caffe.CaffeLabError, match=message):
            net.forward(x1=[region] * 2)
    assert net.forward(x1=[[0, -1e30, -1e30, 1e30, 1e30]] * 2)["y"].shape == (2, 1, 1, 1)
