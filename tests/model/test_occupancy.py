"""Occupancy, and the conversion of counts to another warp width and sector size."""

import numpy as np
import pytest
from msgspec import structs

from hetsim.core.kernel_counts import KernelCounts
from hetsim.core.plan import Work
from hetsim.core.system import parameters
from hetsim.core.system.files import load_system
from hetsim.model.kernel.occupancy import (
    EMPTY_SM,
    block_shares,
    blocks_per_sm,
    blocks_that_fit,
    padded_share,
)
from hetsim.model.kernel.pipes import lanes_per_counted_lane
from hetsim.model.kernel.roofline import fetched_bytes

H100 = load_system("h100").gpu


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "blocks", "limit"),
    [
        (1024, 16, 0, 2, "threads"),
        (256, 33, 0, 6, "registers"),  # 33 are allocated as 40
        (64, 16, 32 * 1024, 6, "local memory"),  # with the reserved KiB, 7 do not fit
        (32, 16, 0, 32, "slots"),
    ],
)
def test_the_kernel_model_and_the_scheduler_agree(threads, registers, shared, blocks, limit):
    work = Work(groups=1, group_size=threads, registers=registers, local_memory=shared)
    assert blocks_per_sm(work, H100) == blocks
    assert blocks_that_fit(EMPTY_SM, block_shares(work, H100)) == (blocks, limit)


def test_a_sweep_gets_the_occupancy_of_each_point():
    work = Work(groups=1, group_size=256, counts=KernelCounts(registers=56))
    swept = parameters.replaced(H100, {"groups.registers": np.array([8192, 32768, 65536, 2**20])})
    assert blocks_per_sm(work, swept).tolist() == [1, 2, 4, 8]


@pytest.mark.parametrize(
    ("width", "threads", "active", "factor"),
    [
        (64, 256, 32, 1),  # full warps cost the same at any width
        (64, 32, 32, 2),  # half of each wavefront is empty
        (64, 256, 1, 2),  # one thread of each warp runs
        (16, 16, 16, 0.5),
        (16, 256, 1, 0.5),
        (32, 100, 7, 1),
        (32, 1, 1, 1),
    ],
)
def test_counts_are_converted_to_the_gpus_warp_width(width, threads, active, factor):
    work = Work(groups=1, group_size=threads, counts=KernelCounts(active=active))
    gpu = parameters.replaced(H100, {"groups.warp": width})
    assert lanes_per_counted_lane(work, gpu) == pytest.approx(factor)


def test_larger_sectors_cost_isolated_accesses_more_and_contiguous_ones_nothing():
    assert fetched_bytes(sectors=400, lines=100, sector_size=64) == pytest.approx(400 * 32)
    assert fetched_bytes(sectors=400, lines=400, sector_size=64) == pytest.approx(400 * 64)


def test_a_chunk_of_full_blocks_does_not_pay_for_the_whole_grids_partial_block():
    # A grid needs 8.1 blocks and has 9. This chunk has 4 of the 8.1, in 4 blocks.
    resized = KernelCounts(resized=True)
    work = Work(
        groups=4, group_size=256, counts=resized, share=0.5, padding=8.1 / 9, rounding=9 / 8.1
    )
    assert padded_share(work) == pytest.approx(0.5)
    assert padded_share(structs.replace(work, counts=KernelCounts())) == pytest.approx(0.5)
