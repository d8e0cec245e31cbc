"""Declaring the settings of a custom layer as protobuf fields."""

import enum
from typing import Literal

import pytest

import caffelab as caffe
from caffelab.proto import caffe_pb2
from tests.support.custom_layers import Square, create_affine_class
from tests.support.nets import define_inputs, define_layer


def test_a_layer_declares_its_own_message(register):
    class Side(enum.Enum):
        LEFT, RIGHT = "l", "r"

    class MyType(Square):
        class Param:
            class Window:
                size: int = 3

            gain: float = 1.5
            mode: Literal["FAST", "EXACT"] = "EXACT"
            side: Side = Side.RIGHT
            tags: list[str]
            window: Window
            filler: caffe_pb2.FillerParameter

        class PoolingParameter:
            jitter: bool = True

    register("MyType", MyType)
    settings = 'my_type_param { mode: FAST tags: ["a", "b"] window { size: 5 } filler { std: 2 } }'
    settings += " pooling_param { jitter: false }"
    net = caffe.Net.from_text(define_inputs(x=(1,)) + define_layer("it", "MyType", "x", "y", settings))
    for param in (net.layers[1].param, caffe.Net.from_text(net.to_text()).layers[1].param):
        assert (param.gain, param.mode, param.side, param.tags, param.window.size, param.filler.std) == (
            1.5,
            0,
            1,
            ["a", "b"],
            5,
            2,
        )
    for invalid_settings, message in (
        ("gian: 1", "Did you mean 'gain'"),
        ("mode: SLOW", "SLOW"),
        ("window { size: 1.5 }", "1.5"),
    ):
        with pytest.raises(caffe.CaffeLabError, match=f"line 2.*{message}"):
            caffe.Net.from_text(
                define_inputs(x=(1,))
                + define_layer("it", "MyType", "x", "y", f"my_type_param {{ {invalid_settings} }}")
            )


def test_unsigned_enum_nested_and_built_in_field_types(register):
    class Code(enum.IntEnum):
        FIRST = 1
        LAST = 7

    class Box:
        side: caffe.Unsigned = 2

    class Boxed(Square):
        class Param:
            code: Code = Code.LAST
            pool: caffe_pb2.PoolingParameter.PoolMethod = caffe_pb2.PoolingParameter.AVE
            inner: Box
            outer: Box
            lambda_: float = 3

        class PoolingParameter:
            class PoolMethod(enum.IntEnum):
                MEDIAN = 9

    register("Boxed", Boxed)

    def build_layer(settings):
        return caffe.Net.from_text(define_inputs(x=(1,)) + define_layer("it", "Boxed", "x", "y", settings)).layers[1]

    param = build_layer("").param
    assert (param.code, param.pool, param.outer.side, getattr(param, "lambda")) == (7, 1, 2, 3)
    built_layer = build_layer("boxed_param { code: FIRST pool: MEDIAN inner { side: 4000000000 } lambda: 0.5 }")
    built_layer.param.outer.CopyFrom(built_layer.param.inner)
    assert (
        built_layer.param.code,
        built_layer.param.pool,
        built_layer.param.outer.side,
        getattr(built_layer.param, "lambda"),
    ) == (1, 9, 4e9, 0.5)
    with pytest.raises(caffe.CaffeLabError, match=r"line 2.*-1"):
        build_layer("boxed_param { inner { side: -1 } }")


def test_fields_can_be_added_outside_a_layer():
    @caffe.add_fields
    class NetState:
        mood_of_this_test: str = "calm"

    text = 'state { mood_of_this_test: "stormy" }' + define_inputs(x=(1,))
    assert "stormy" in caffe.Net.from_text(text).to_text()
    with pytest.raises(caffe.CaffeLabError, match="Did you mean 'NetState'"):
        caffe.add_fields(type("NetStat", (), {}))
    with pytest.raises(caffe.CaffeLabError, match="already has 'level'"):
        caffe.add_fields(type("NetState", (), {"__annotations__": {"level": int}}))
    assert caffe.Net.from_text(text).inputs == ["x"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"k": 1}, "needs a type"),
        ({"__annotations__": {"k": dict}}, "cannot be"),
        ({"__annotations__": {"k": int}, "k": "x"}, "default"),
    ],
)
def test_invalid_declaration_registers_nothing(fields, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.register_layer("Odd")(type("Odd", (Square,), {"Param": type("Param", (), fields)}))
    assert "Odd" not in caffe.layer_type_list()


@pytest.mark.parametrize(
    ("layer_type", "field"),
    [("ROIPool", "roi_pool_param"), ("Conv3D", "conv3d_param"), ("LeakyReLU", "leaky_relu_param")],
)
def test_settings_field_name_follows_from_the_type_name(register, layer_type, field):
    register(layer_type, create_affine_class({"a": 0.0}))
    assert (
        caffe.Net.from_text(define_inputs(x=(1, 4)) + define_layer("it", layer_type, "x", "y", f"{field} {{ a: 2 }}"))
        .layers[1]
        .param.a
        == 2
    )
