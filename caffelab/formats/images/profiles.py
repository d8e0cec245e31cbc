"""ICC profiles for color spaces that files declare by codes or by parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_D65 = (0.3127, 0.3290)
_SRGB_PRIMARIES = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
# By their ITU-T H.273 codes.
_PRIMARIES = {
    1: _SRGB_PRIMARIES,
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    12: (0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
}
_TRANSFER_FUNCTIONS: dict[int, dict[str, Any]] = {
    **{code: {"transferfunction": "rec709"} for code in (1, 6, 14, 15)},
    8: {"gamma": 1.0},
    13: {"transferfunction": "srgb"},
}


def create_profile(
    is_gray: bool, whitepoint: Sequence[float] = _D65, primaries: Sequence[float] = _SRGB_PRIMARIES, **curve: Any
) -> bytes | None:
    """`curve` is `gamma` or `transferfunction`. Return None for sRGB, and for invalid parameters, as viewers do."""
    if curve == _TRANSFER_FUNCTIONS[13] and np.allclose([*whitepoint, *primaries], _D65 + _SRGB_PRIMARIES, atol=1e-3):
        return None
    import imagecodecs

    try:
        if is_gray:
            return imagecodecs.cms_profile("gray", whitepoint=whitepoint, **curve)
        return imagecodecs.cms_profile("rgb", whitepoint=whitepoint, primaries=primaries, **curve)
    except (imagecodecs.CmsError, ValueError):
        return None


def create_cicp_profile(primaries_code: int, transfer_code: int, is_gray: bool) -> bytes | None:
    """Return None for unspecified or unknown codes, HDR's included."""
    if primaries_code not in _PRIMARIES or transfer_code not in _TRANSFER_FUNCTIONS:
        return None
    return create_profile(is_gray, primaries=_PRIMARIES[primaries_code], **_TRANSFER_FUNCTIONS[transfer_code])
