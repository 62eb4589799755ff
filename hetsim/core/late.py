"""NumPy for workload files, imported on first use.

Predicting a built-in workload calls none of its functions, and so saves the time of the import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:

    class _LazyNumPy:
        def __getattr__(self, name: str) -> object:
            return getattr(import_module("numpy"), name)

    np, Array = _LazyNumPy(), Any

__all__ = ["Array", "np"]
