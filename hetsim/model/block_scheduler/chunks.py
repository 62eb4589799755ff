"""The chunks of a kernel that is divided among streams, as concurrent kernels.

Chunks on different streams can be on the GPU at the same time, so they go through the block
scheduler. That needs their registers, shared memory and instruction counts, which are known only if
the kernel's source has been analysed.
"""

import math
from contextlib import suppress

from msgspec import structs

from hetsim.core.errors import NotApplicableError
from hetsim.core.plan import Command, Launch
from hetsim.core.system import System, Warps
from hetsim.model.block_scheduler.needs import analysed_needs, feasible_needs
from hetsim.model.block_scheduler.waves import waves_of
from hetsim.model.costs.commands import Cost
from hetsim.model.kernel.from_source import costs_of
from hetsim.model.kernel.occupancy import blocks_per_sm, with_registers
from hetsim.model.simulator.demand import Demand


def is_placed(command: Command, system: System) -> bool:
    """Whether a command is a chunk of an analysed GPU kernel, whose blocks are placed on SMs."""
    if not (isinstance(command, Launch) and command.work.counts and command.work.parts > 1):
        return False
    return command.device == "gpu" and isinstance(costs_of(system.processor("gpu")), Warps)


def demand_of(command: Command, alone: Cost, system: System) -> Demand:
    """What the simulator needs to know of a command that costs `alone` on an idle system.

    The demand of a placed chunk has `waves`, unless its blocks seem too large for an SM.
    """
    if isinstance(command, Launch) and is_placed(command, system):
        with suppress(NotApplicableError):
            return _chunk_demand(command, alone, system)
    return Demand(alone, command, system)


def _chunk_demand(launch: Launch, alone: Cost, system: System) -> Demand:
    work, gpu = launch.work, system.processor("gpu")
    assert work.counts is not None
    work = with_registers(structs.replace(work, local_memory=work.counts.local_memory), gpu)
    # The chunk's blocks hold the SMs for whole waves at the undivided kernel's rate, at most. The
    # rest of its time, which is launch overhead and the wait for its slowest blocks, leaves the SMs
    # to other chunks. That part is simulated before its blocks start.
    gpu_seconds = alone.needs[alone.engine]
    wave_count = math.ceil(work.groups) / (blocks_per_sm(work, gpu) * gpu.units)
    in_whole_waves = gpu_seconds * math.ceil(wave_count) / wave_count
    overhead = max(gpu.overhead.launch, alone.seconds - in_whole_waves)
    body = structs.replace(alone, lead=overhead, seconds=alone.seconds - overhead, slots=0.0)
    # The chunk's time is known better than its use of each pipe, which must fit within that time.
    pipes = {name: min(need, gpu_seconds) for name, need in analysed_needs(work, gpu).items()}
    needs = feasible_needs(work, gpu, body.seconds, {**body.needs, **pipes})
    waves = waves_of(work, gpu, body.seconds, needs, body.engine, gpu_seconds)
    demand = Demand(body, launch, system)
    demand.setup = overhead
    demand.waves = structs.replace(waves, chunk_of=launch.step)
    return demand
