"""The type of what Python sends to a view's JavaScript. Importing it does not import matplotlib."""

from typing import Any

ViewState = dict[str, Any]
