"""The base class of the debugging reports."""

from ..delegates import call_delegate


class Report:
    """A result that prints as text and displays as HTML in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return call_delegate("report_html", self)
