"""How the thread blocks of concurrent kernels share a GPU's SMs.

This package uses CUDA's terms. A block is an OpenCL work-group, an SM (streaming multiprocessor) is
a compute unit, and shared memory is local memory. A wave is as many blocks as are resident on the
GPU at one time. A pipe is an execution resource inside an SM, such as instruction issue or fp64.

The time of a kernel that runs alone is an input here. This package works out how much later the
kernel ends when others run beside it. Read the modules in this order:

- `needs` finds for how long a launch keeps each pipe, and L2, busy.
- `waves` turns a launch and its solo time into waves of blocks.
- `carveout` splits an SM's on-chip memory between L1 and shared memory.
- `distribution` decides how many blocks each SM gets.
- `sm_contention` slows down the blocks of different kernels that share an SM.
- `state` records which blocks are on which SMs.
- `dispatch` is the block scheduler itself, which the simulator calls at each event.
- `chunks` applies all this to the chunks of a kernel that is divided among streams.

Behaviour that was inferred from one vendor's GPUs is set by a system's `gpu.scheduler` parameters.
"""
