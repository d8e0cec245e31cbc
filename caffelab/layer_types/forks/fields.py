"""Fields of NVCaffe and Intel Caffe that choose only speed, memory, precision or logging, and so are accepted."""

from enum import IntEnum
from typing import Literal

from ...formats.schema import Unsigned
from ..registry import add_fields

Precision = Literal["DOUBLE", "FLOAT", "FLOAT16", "INT", "UINT", "BOOL"]
_AnyEngine = Literal["DEFAULT", "CAFFE", "CUDNN", "MKL2017", "MKLDNN"]


class _HasEngine:
    class Engine(IntEnum):
        MKL2017 = 3
        MKLDNN = 4


class _LacksEngine:
    engine: _AnyEngine


@add_fields
class NetParameter:
    default_forward_type: Precision
    default_backward_type: Precision
    default_forward_math: Precision
    default_backward_math: Precision
    default_conv_algos_override: str
    default_cudnn_math_override: int = -1
    reduce_buckets: int = 6
    eltwise_mem_sharing: bool = False
    global_grad_scale: float = 1
    global_grad_scale_adaptive: bool = False
    engine: str


@add_fields
class LayerParameter:
    class Nodes:
        num_nodes: Unsigned
        model_parts: Unsigned

    forward_type: Precision
    backward_type: Precision
    forward_math: Precision
    backward_math: Precision
    cudnn_math_override: int = -1
    debug: bool = False
    engine: str
    multinode: Nodes


@add_fields
class ConvolutionParameter(_HasEngine):
    cudnn_convolution_algo_seeker: Literal["GET", "FINDEX"] = "FINDEX"
    conv_algos_override: str
    conv_algorithm: str


@add_fields
class PoolingParameter(_HasEngine):
    torch_pooling: bool = False  # NVCaffe declares it and never reads it


for _name in ("LRN", "ReLU", "Sigmoid", "Softmax", "TanH"):
    add_fields(type(f"{_name}Parameter", (_HasEngine,), {}))
for _name in ("BatchNorm", "Concat", "Dropout", "Eltwise", "InnerProduct"):
    add_fields(type(f"{_name}Parameter", (_LacksEngine,), {}))
