"""The outputs that every mode of a workload must produce."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hetsim.core.errors import DeviceError
from hetsim.core.workload import Arrays, Workload
from hetsim.core.workload.data import check_outputs


class Expected:
    """Arrays by buffer name, and the elements of each that may hold anything.

    By default those are the NaNs, with which a reference marks what the kernels leave unwritten,
    such as the border of a stencil.
    """

    def __init__(self, arrays: Arrays, unwritten: Arrays | None = None) -> None:
        self._arrays = arrays
        masks = {n: np.isnan(a) for n, a in arrays.items()} if unwritten is None else unwritten
        self._unwritten = {name: mask for name, mask in masks.items() if mask.any()}

    @classmethod
    def from_run(cls, outputs: Arrays, workload: Workload) -> Self:
        """Take a run's own outputs. Raises `DeviceError` for computed NaNs, or no output at all."""
        unwritten = {}
        for name, array in outputs.items():
            starts_empty = workload.buffers[name].role == "out"
            unwritten[name] = mask = _still_poisoned(array) & starts_empty
            if array.dtype.kind == "f" and mask.all():
                raise DeviceError(f"no element of '{name}' was written")
            if array.dtype.kind == "f" and (np.isnan(array) & ~mask).any():
                raise DeviceError(f"'{name}' has NaNs")
        return cls(outputs, unwritten)

    def check(self, outputs: Arrays, tolerance: float) -> None:
        """Raises `DeviceError` if `outputs` differ by more than `tolerance` where it matters."""
        got, wanted = dict(outputs), dict(self._arrays)
        for name, mask in self._unwritten.items():
            if name in got and got[name].size == mask.size:  # otherwise the check says what is off
                got[name] = np.where(mask.reshape(got[name].shape), 0, got[name])
                wanted[name] = np.where(mask, 0, wanted[name])
        check_outputs(got, wanted, tolerance)


def _still_poisoned(array: NDArray[Any]) -> NDArray[np.bool_]:
    """Before a checked run, every bit of an output is set."""
    return np.asarray(array.view(f"i{array.itemsize}") == -1)
