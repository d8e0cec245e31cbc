"""The numbers of the fields that are added to Caffe's messages. None depends on the order of registration."""

from zlib import crc32

# Forks disagree on field numbers, so added fields take ones that no fork uses.
_HASHED_NUMBERS = range(30_000, 2**28)
# By message: the first number, and the fields that saved files number consecutively from it.
_CONSECUTIVE_FIELDS = {
    "NetParameter": (
        20_009,
        "default_forward_type default_backward_type default_forward_math default_backward_math "
        "default_conv_algos_override default_cudnn_math_override reduce_buckets eltwise_mem_sharing "
        "global_grad_scale global_grad_scale_adaptive engine",
    ),
    "SolverParameter": (
        20_042,
        "larc larc_eta larc_policy rampup_interval rampup_lr store_blobs_in_old_format warmup_iter warmup_start_lr "
        "eval_type ap_version show_per_class_result",
    ),
    "LayerParameter": (
        20_061,
        "bn_param detection_output_param forward_type backward_type forward_math backward_math cudnn_math_override "
        "debug engine multinode lstm_param relu6_param permute_param shuffle_channel_param reorg_param "
        "crop_center_param roi_pooling_param psroi_pooling_param smooth_l1_loss_param upsample_param interp_param "
        "norm_param prior_box_param yolo_detection_output_param yolov3_detection_output_param",
    ),
    "TransformationParameter": (20_007, "use_gpu_transform value_range"),
    "LossParameter": (20_003, "weight_by_label_freqs class_weighting"),
    "ConcatParameter": (20_002, "engine"),
    "BatchNormParameter": (20_003, "scale_bias scale_filler bias_filler engine"),
    "ConvolutionParameter": (
        20_018,
        "hole hole_h hole_w cudnn_convolution_algo_seeker conv_algos_override conv_algorithm kernel_shape "
        "stride_shape pad_shape",
    ),
    "CropParameter": (20_002, "derive_offset"),
    "DataParameter": (20_010, "shuffle threads parser_threads cache precache"),
    "DropoutParameter": (20_001, "scale_train sample_weights_test random_seed engine"),
    "EltwiseParameter": (20_003, "engine"),
    "ELUParameter": (20_001, "lambda"),
    "ImageDataParameter": (20_012, "threads cache precache"),
    "InnerProductParameter": (20_006, "engine"),
    "PoolingParameter": (20_013, "torch_pooling ceil_mode kernel_shape stride_shape pad_shape"),
    "V1LayerParameter": (20_043, "interp_param"),
}
_FIXED_NUMBERS = {
    (message, name): number
    for message, (first_number, names) in _CONSECUTIVE_FIELDS.items()
    for number, name in enumerate(names.split(), first_number)
}


def get_field_number(message: str, name: str) -> int:
    """Return the number of the added field `name` of `message`: a fixed one, or else a hash of `name`."""
    return _FIXED_NUMBERS.get((message, name)) or _HASHED_NUMBERS[crc32(name.encode()) % len(_HASHED_NUMBERS)]
