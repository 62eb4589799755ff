"""Figures that people add to a calibration by hand, and that a new fit must not lose."""

from pathlib import Path

from hetsim.core.errors import InputError, located
from hetsim.core.files import read_toml
from hetsim.core.migration import upgrade_system
from hetsim.core.system import System, parameters
from hetsim.core.system.files import entries_of

_OWNERS = {
    "gpu.fp16": "gpu",
    "gpu.bf16": "gpu",
    "gpu.tf32": "gpu",
    "gpu.groups.registers": "gpu",
    "gpu.groups.local_memory": "gpu",
    "gpu.groups.slots": "gpu",
    "gpu.groups.warp": "gpu",
    "gpu.groups.carveout_step": "gpu",
    "gpu.power": "gpu",
    "link.power": "gpu",
    "price.gpu": "gpu",
    "cpu.power": "cpu",
    "price.host": "cpu",
}
"""What is kept, and the processor that must be the same for it to hold."""


def with_kept(system: System, file: Path) -> System:
    """`system`, with the figures above from `file`, where it has none of its own.

    Only those keys are read, so they outlive a file whose other figures no longer load.
    """
    try:
        tables = read_toml(file, upgrade_system)
    except InputError:
        return system
    given = dict(entries_of(tables))
    entries: dict[str, object] = {}
    for key, owner in _OWNERS.items():
        same = given.get(f"{owner}.name") == parameters.get(system, f"{owner}.name")
        if same and parameters.get(system, key) is None:
            entries |= {k: text for k, text in given.items() if f"{k}.".startswith(f"{key}.")}
    if any(key.startswith("price.") for key in entries) and (date := given.get("price.date")):
        entries["price.date"] = date
    with located(file):
        return parameters.assign(system, entries, tables.get("source", "assumed"))
