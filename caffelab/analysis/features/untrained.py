"""The warning that a prediction comes from a net without weights."""

import sys
import warnings

from ...errors import CaffeLabWarning
from ...net.net import Net


def warn_if_untrained(net: Net) -> None:
    """Warn the user's code that called this function's caller. The package's own callers display the status."""
    is_internal = sys._getframe(2).f_globals.get("__name__", "").startswith("caffelab.")
    if not is_internal and (status := net.get_weight_status()).is_untrained:
        warnings.warn(status.explanation, CaffeLabWarning, stacklevel=3)
