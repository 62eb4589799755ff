"""The launches of a divided kernel meet on a GPU's units, so their work-groups are placed."""

from contextlib import suppress

from msgspec import structs

from hetsim.core.errors import NotApplicableError
from hetsim.core.plan import Command, Launch
from hetsim.core.system import System, Warps
from hetsim.model.block_scheduler.pipelines import bounded, counted_needs
from hetsim.model.block_scheduler.waves import waves_of, with_registers
from hetsim.model.costs.commands import Cost
from hetsim.model.kernel.from_source import costs_of
from hetsim.model.simulator.fluid import Demand


def is_placed(command: Command, system: System) -> bool:
    """Whether this is a GPU's chunk whose source is counted."""
    if not (isinstance(command, Launch) and command.work.counts and command.work.parts > 1):
        return False
    return command.device == "gpu" and isinstance(costs_of(system.processor("gpu")), Warps)


def demand_of(command: Command, alone: Cost, system: System) -> Demand:
    """With `waves` if it `is_placed`, and a unit holds one of its groups."""
    if isinstance(command, Launch) and is_placed(command, system):
        with suppress(NotApplicableError):
            return _placed(command, alone, system)
    return Demand(alone, command, system)


def _placed(launch: Launch, alone: Cost, system: System) -> Demand:
    """Its overhead passes before any of its groups takes room. Alone, it takes as long as ever."""
    work, gpu = launch.work, system.processor("gpu")
    assert work.counts is not None
    work = with_registers(structs.replace(work, local_memory=work.counts.local_memory), gpu)
    setup = gpu.overhead.launch
    body = structs.replace(alone, lead=setup, seconds=alone.seconds - setup, slots=0.0)
    occupied = body.needs[body.engine]
    # Its time is known better than its instructions' cost, which must fit within that.
    counted = {name: min(need, occupied) for name, need in counted_needs(work, gpu).items()}
    needs = bounded(work, structs.replace(body, needs={**body.needs, **counted}), gpu).needs
    waves = waves_of(work, gpu, body.seconds, needs, body.engine, occupied)
    demand = Demand(body, launch, system)
    demand.setup = setup
    demand.waves = structs.replace(waves, step=launch.step)
    return demand
