"""The contract for layers, their registry, and the built-in types."""

# Importing a family registers it.
from . import (  # noqa: F401
    activations,
    all_pass,
    classification,
    convolution,
    crop,
    data,
    dropout,
    eltwise,
    forks,
    inner_product,
    local_norms,
    lookup,
    losses,
    normalization,
    pooling,
    pyramid,
    python_layer,
    recurrent,
    reductions,
    routing,
    scale,
    shaping,
    softmax,
    winograd,
)
