"""The fields that forks add to a solver's file. They are declared here so that the schema always has them."""

from ..registry import add_fields


@add_fields
class SolverParameter:
    # NVCaffe's
    larc: bool = False
    larc_eta: float = 0.001
    larc_policy: str = "scale"
    rampup_interval: int = 0
    rampup_lr: float = 0
    store_blobs_in_old_format: bool = False  # They always are.
    # Intel's
    warmup_iter: int = 0
    warmup_start_lr: float = 0
    # SSD's. They matter only to its DetectionEvaluate layer.
    eval_type: str = "classification"
    ap_version: str = "Integral"
    show_per_class_result: bool = False
