"""How a result shows itself in a notebook."""

from importlib import import_module

from msgspec import Struct


class Shown(Struct, frozen=True):
    def _repr_html_(self) -> str:
        # Reports import the results and Matplotlib, so they are loaded only when a notebook asks.
        return str(import_module("hetsim.report.pages").in_notebook(self))
