"""BatchNormalization: PyTorch's and ONNX's form, with the scale and the bias in the same layer."""

from ..arrays import Array, Shape
from ..formats.schema import Message
from ..proto.caffe_pb2 import TEST
from .base import Parameter, require
from .normalization import ChannelNorm, remove_variance_bias
from .registry import register_layer


@register_layer("BatchNormalization")
class BatchNormalization(ChannelNorm):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, for each channel."""

    class Param:
        eps: float = 1e-5  # added to the variance
        momentum: float = 0.1  # the weight of a new batch in the running statistics
        affine: bool = True  # whether it has a weight and a bias
        track_running_stats: bool = True  # If false, it stores no statistics and always uses the batch's.
        use_global_stats: bool  # whether it uses the running statistics; by default, in the TEST phase

    def setup(self) -> None:
        param = self.param
        require(param.eps >= 0, f"`eps` must be at least 0, got {param.eps:g}.")
        require(0 <= param.momentum <= 1, f"`momentum` must be in [0, 1], got {param.momentum:g}.")
        require(
            param.track_running_stats or not param.use_global_stats,
            "`use_global_stats: true` needs `track_running_stats: true`.",
        )
        self.eps, self.affine = param.eps, slice(0, 2 * param.affine)
        uses_stored = param.use_global_stats if param.HasField("use_global_stats") else self.phase == TEST
        self.select_statistics(uses_stored and param.track_running_stats)

    def parameters(self, bottoms: list[Shape]) -> list[Parameter]:
        shape = (self.get_channel_count(bottoms[0]),)
        affine = [Parameter("weight", shape, 1.0), Parameter("bias", shape)]
        statistics = [
            Parameter("running_mean", shape, learned=False),
            Parameter("running_var", shape, 1.0, learned=False),
        ]
        return affine * self.param.affine + statistics * self.param.track_running_stats

    def get_stored_statistics(self, params: list[Array]) -> tuple[Array, Array]:
        return params[-2], params[-1]

    def update_running_statistics(self, params: list[Array], mean: Array, variance: Array, sample_count: int) -> None:
        if self.param.track_running_stats and sample_count:
            momentum, batch = self.param.momentum, (mean, remove_variance_bias(variance, sample_count))
            params[-2:] = [(1 - momentum) * old + momentum * new for old, new in zip(params[-2:], batch)]

    def set_statistics_momentum(self, spec: Message, momentum: float) -> None:
        spec.batch_normalization_param.momentum = 1 - momentum
