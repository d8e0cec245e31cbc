"""Parsing prototxts: encodings, syntax variants, old formats and error messages."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import caffelab as caffe
from caffelab.formats.prototxt import extract_definition, parse_definition
from caffelab.formats.text import parse_text, read_text
from tests.support.model_files import (
    CONVOLUTION_NET,
    INPUT_LAYER,
    V0_NET,
    V1_NET,
    format_net_with_layer,
    write_test_file,
)
from tests.support.nets import define_layer, generate_random_prototxt, randomize_net


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CONVOLUTION_NET.encode(),
        ("# a comment\n" + CONVOLUTION_NET).replace("\n", "\r\n"),
        ("# a comment\n" + CONVOLUTION_NET).replace("\n", "\r"),
        b'# caf\xe9 \x00 { " \n' + CONVOLUTION_NET.encode(),
        CONVOLUTION_NET.replace('"', "'").replace(" {", ": {").replace("pad: 1", "pad: [1, 1], bias_term: True;"),
        CONVOLUTION_NET.replace("{", "<").replace("}", ">"),
        CONVOLUTION_NET.encode("utf-16"),
        CONVOLUTION_NET.replace("layer {", "\ufefflayer {"),
        V1_NET,
        V0_NET,
    ],
)
def test_encoding_and_syntax_variants_give_the_same_net(tmp_path, content):
    net = caffe.Net(write_test_file(tmp_path, content, "mön réseau.prototxt"), caffe.TEST)
    assert_array_equal(
        randomize_net(net, 0).forward()["y"], randomize_net(caffe.Net.from_text(CONVOLUTION_NET), 0).forward()["y"]
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_net_with_layer("ReLU")[:-2], "never closed"),
        (format_net_with_layer("ReLU")[:-2] + "\n" + define_layer("next", "ReLU", "y", "z"), "never closed"),
        (format_net_with_layer("Relu"), "('Relu'). Known types, nearest first: ReLU,"),
        (format_net_with_layer("Wobble", "wobble_param { amount: 2 }"), "'Wobble' is unknown"),
        (format_net_with_layer("ReLU", bottoms="nowhere"), "bottom 'nowhere'"),
        (format_net_with_layer("ReLU", bottoms="y"), "bottom 'y'"),
        (format_net_with_layer("ReLU", bottoms="x x"), "takes 1 `bottom`"),
        (format_net_with_layer("ReLU", "loss_weight: 1 loss_weight: 2"), "2 `loss_weight`"),
        (format_net_with_layer("ReLU", "relu_param { negative_slope: steep }"), "steep"),
        (format_net_with_layer("ReLU", "param { }"), "1 `param` entries for 0"),
        (format_net_with_layer("Input", bottoms="", tops="x"), "already written by 'x'"),
        (format_net_with_layer("Input", "input_param { shape {} shape {} }", "", "a b c"), "2 shapes for 3 tops"),
        (format_net_with_layer("Input", "input_param { shape { dim: -1 } }", ""), "negative"),
        (format_net_with_layer("Pooling", "pooling_param { kernel_size: 2 stride: 0 }"), "stride"),
        (
            format_net_with_layer("Pooling", "pooling_param { kernel_size: 2 ceil_mode: true round_mode: FLOOR }"),
            "contradict",
        ),
        (format_net_with_layer("Pooling", "pooling_param { pool: MEAN }"), "MEAN"),
        (
            format_net_with_layer("Convolution", "convolution_param { num_output: 2 kernel_size: 1 stride: 0 }"),
            "stride",
        ),
        (format_net_with_layer("Convolution", "convolution_param { num_output: 2 kernel_size: 9 }"), "does not fit"),
        (
            format_net_with_layer("Convolution", "convolution_param { num_output: 3 kernel_size: 1 group: 3 }"),
            "divide its 4",
        ),
        (
            format_net_with_layer("Convolution", "convolution_param { num_output: 2 kernel_size: 1 pad: 99999 }"),
            "limit",
        ),
        (format_net_with_layer("Scale", 'scale_param { filler { type: "Xavier" } }'), "Did you mean 'xavier'"),
        (format_net_with_layer("Slice", "slice_param { slice_point: 9 }", tops="a b"), "slice_point"),
        (format_net_with_layer("Data", r'data_param { source: "C:\Users\me" }', ""), "write / or"),
        (format_net_with_layer("Data", r'data_param { source: "C:\data\" }', ""), "write / or"),
        (format_net_with_layer("ReLU", 'top: "z'), "does not end on its line"),
        (INPUT_LAYER + 'layers { name: "odd" type: "ReLU" }', "Write `layer {`"),
        (format_net_with_layer("ReLU", "a { " * 50_000 + "}" * 50_000), "nested deeper"),
    ],
    ids=lambda value: value[-40:],
)
def test_errors_name_the_file_line_layer_and_cause(tmp_path, text, cause):
    with pytest.raises(caffe.CaffeLabError) as error:
        caffe.Net(write_test_file(tmp_path, text), caffe.TEST)
    assert "net.prototxt, line 2, layer 'odd'" in str(error.value)
    assert cause in str(error.value)


def test_one_error_lists_every_unknown_field():
    text = format_net_with_layer("ReLU", "relu_param { knee: 1 }") + define_layer(
        "p", "Pooling", "y", "z", "pooling_param { jitter: true }"
    )
    text += define_layer("q", "Pooling", "y", "w", "pooling_param { pool: MEAN }")
    pattern = r"line 2, layer 'odd'.*'knee'.*\n.*line 3, layer 'p'.*'jitter'.*\n.*line 4, layer 'q'.*MEAN.*MAX, AVE"
    with pytest.raises(caffe.CaffeLabError, match=pattern):
        caffe.Net.from_text(text)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (CONVOLUTION_NET + "\n// a note", "comment with #"),
        (CONVOLUTION_NET + "\nlayer { name: “a” }", r"line \d: .*straight quotes"),
        (format_net_with_layer("InnerProduct", "inner_product_param { num_output: ${CLASSES} }"), "template"),
        (
            format_net_with_layer("Pooling", 'pooling_param { pool: "MAX" }'),
            "line 2, layer 'odd'.*without quotes. Write MAX",
        ),
        (CONVOLUTION_NET + 'layer { name: "a" type: RELU }', "type in quotes.*RELU is for the older"),
        (format_net_with_layer("ReLU", "blobs_lr: 1 weight_decay: 0"), "lr_mult(.|\n)*decay_mult"),
    ],
)
def test_common_syntax_errors_get_a_hint(text, advice):
    with pytest.raises(caffe.CaffeLabError, match=advice):
        caffe.Net.from_text(text)


@pytest.mark.parametrize(
    "text",
    [
        format_net_with_layer("ReLU")[:-2],
        format_net_with_layer("Relu"),
        format_net_with_layer("ReLU", bottoms="nowhere"),
        format_net_with_layer("Pooling", "pooling_param { kernel_size: 2 stride: 0 }"),
    ],
)
def test_valid_net_loads_after_an_invalid_one(text):
    with pytest.raises(caffe.CaffeLabError, match="line 2, layer 'odd'"):
        caffe.Net.from_text(text)
    assert caffe.Net.from_text(CONVOLUTION_NET).forward()["y"].shape == (1, 2, 8, 8)


@given(st.integers(0, 10**6), st.data())
def test_corrupt_text_gives_a_net_or_a_located_error(seed, data):
    tokens = generate_random_prototxt(seed).split(" ")
    for _ in range(data.draw(st.integers(1, 3))):
        replacement = data.draw(st.sampled_from(["", "0", "-1", "{", "}", "[", '"', "4294967295", "7", "nan", *tokens]))
        tokens[data.draw(st.integers(0, len(tokens) - 1))] = replacement
    try:
        net = caffe.Net.from_text(" ".join(tokens))
        result = net.forward()
        net.backward(**result)
    except caffe.CaffeLabError as error:
        assert "<text>" in str(error)
    else:
        assert sorted(result) == net.outputs


def test_legacy_fields_are_upgraded():
    old = """layers { layer { name: "d" type: "images" source: "s" batchsize: 2 cropsize: 3 shuffle_images: true
      meanfile: "m" new_num: 4 kernelsize: 5 } top: "x" }
    layers { name: "e" type: DATA top: "z" data_param { scale: 2 source: "t" } transform_param { scale: 3 } }
    layers { name: "w" type: CONVOLUTION param: "a" blobs_lr: [2, 3] weight_decay: 0 blob_share_mode: PERMISSIVE }
    layers { name: "c" type: CROP } layers { name: "i" type: INTERP } layers { name: "s" type: SEG_ACCURACY }
    input: "x" """
    new = """layer { name: "d" type: "ImageData" top: "x" transform_param { crop_size: 3 mean_file: "m" }
      image_data_param { source: "s" batch_size: 2 shuffle: true } }
    layer { name: "e" type: "Data" top: "z" data_param { source: "t" } transform_param { scale: 2 } }
    layer { name: "w" type: "Convolution" param { name: "a" lr_mult: 2 decay_mult: 0 share_mode: PERMISSIVE }
      param { lr_mult: 3 } }
    layer { name: "c" type: "Crop" crop_param { derive_offset: true } } layer { name: "i" type: "Interp" }
    layer { name: "s" type: "SEG_ACCURACY" }"""
    assert parse_definition(old).net == parse_definition(new).net
    (norm,) = parse_definition(
        define_layer("bn", "BatchNorm", "x", "y", "param { lr_mult: 1 } param {} param {}")
    ).net.layer
    assert [(spec.lr_mult, spec.decay_mult) for spec in norm.param] == [(0, 0)] * 3


def test_solver_and_embedded_nets_record_line_numbers(tmp_path):
    nets = f"test_net_param {{\n{INPUT_LAYER}}}\ntest_net_param {{\n{format_net_with_layer('ReLU', 'knee: 1')}}}"
    text = read_text(
        write_test_file(tmp_path, f"\ufeff# \x01\r\nbase_lr: 1\r\nwarp: 2\r\n{nets}", "solver"), "SolverParameter"
    )
    assert (text.message.base_lr, text.get_location("base_lr")) == (1, f"{tmp_path / 'solver'}, line 2")
    assert extract_definition(text, "test_net_param", 1).lines == [8, 9]
    with pytest.raises(caffe.CaffeLabError, match=r"line 3: Solver.*'warp'.*\n.*line 9, layer 'odd'.*'knee'"):
        text.check_unknown_fields()


@given(st.sampled_from([V0_NET, V1_NET, f"net_param {{ {CONVOLUTION_NET} }} stepvalue: [1, 2]"]), st.data())
def test_corrupt_legacy_text_gives_a_definition_or_a_located_error(text, data):
    for _ in range(data.draw(st.integers(1, 3))):
        offset, noise = data.draw(st.integers(0, len(text))), data.draw(st.text("{}<>[]:\"'\\#.-e0 \n\xe9", max_size=3))
        text = text[:offset] + noise + text[offset + data.draw(st.integers(0, 6)) :]
    try:
        if "stepvalue" in text:
            definition = extract_definition(parse_text(text, "SolverParameter"), "net_param")
        else:
            definition = parse_definition(text)
    except caffe.CaffeLabError as error:
        assert "<text>" in str(error)
    else:
        assert len(definition.lines) in (0, len(definition.net.layer))
