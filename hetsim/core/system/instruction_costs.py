"""What instructions cost on a GPU and on a CPU. A kernel is priced from its source with these."""

from msgspec import Struct

from hetsim.core.system.quantities import Capacity, Cost, Count, Delay


class Functions(Struct, frozen=True):
    """The cost of one call of each maths function: issue slots on a GPU, and cycles on a CPU."""

    div: Cost  # fp32 division
    sqrt: Cost  # fp32 square root
    rsqrt: Cost  # fp32 reciprocal square root
    exp: Cost  # exp, exp2 and exp10
    log: Cost  # log and its variants
    sin: Cost  # sin and cos
    tanh: Cost  # hyperbolic functions and erf
    erfc: Cost  # the complementary error function
    pow: Cost  # pow and the gamma functions
    atan: Cost  # atan, and any fp32 function that is not listed
    native: Cost  # any native_ or half_ function
    div64: Cost  # fp64 division
    sqrt64: Cost  # fp64 square root
    other64: Cost  # any other fp64 function


class Slots(Struct, frozen=True):
    """GPU instructions' costs in issue slots. A slot is one fp32 multiply-add at the peak rate."""

    integer: Cost  # slots of the integer pipe for logic or a comparison
    wide: Cost  # slots for an operation on 64-bit integers
    division: Cost  # slots for an integer division
    conversion: Cost  # slots for a conversion between types
    double: Cost  # slots for an fp64 multiply-add on the GPU where the functions were measured
    product: Cost | None = None  # slots for an int32 multiply-add on that GPU


class Pipes(Struct, frozen=True):
    """How an SM's instructions divide among its pipes. A rule whose parameter is 0 is off."""

    special_slots: Cost = 0.0  # slots for which an instruction holds the special function unit
    special_issues: Cost = 0.0  # instructions issued by a function that this unit computes
    folded_addresses: Cost = 0.0  # share of shared-memory addresses that need no instruction


class Atomics(Struct, frozen=True):
    """The costs of atomic operations on a GPU."""

    local: Cost  # SM cycles for each pass through shared memory
    sector: Cost  # SM cycles for each sector of global memory
    line: Cost  # cycles between two atomics on the same cache line
    word: Cost  # cycles between two atomics on the same address


class Waits(Struct, frozen=True):
    """The latencies that a warp sees when it has an SM to itself."""

    alu: Cost  # cycles from an arithmetic instruction to one that uses its result
    local: Cost  # cycles for a load from shared memory
    l1: Cost  # cycles for a load that hits in L1
    l2: Cost  # cycles for a load that hits in L2
    memory: Delay  # seconds that a miss in L2 adds; DRAM has a clock of its own
    barrier: Cost  # cycles at a barrier
    start: Cost  # cycles to start a block


class Warps(Struct, frozen=True, kw_only=True):
    """What code costs on a GPU. Costs are for 32 threads, whatever the width of its warps."""

    local: Cost  # SM cycles for a pass through shared memory; a bank conflict adds a pass
    local_transfer: Cost  # SM cycles to deliver 128 bytes from shared memory
    l1_line: Cost  # SM cycles for each L1 line that an access touches
    l2_request: Cost  # SM cycles for each request to L2
    barrier: Cost  # SM cycles for each warp at a barrier
    burst: Capacity  # bytes of DRAM bandwidth that an isolated sector costs
    write: Cost  # DRAM time of a written byte over that of a read byte
    norm_exponent: Cost  # as `Kernels.norm_exponent`, with eight blocks resident on an SM
    slots: Slots
    functions: Functions
    atomics: Atomics
    latency: Waits


class Cores(Struct, frozen=True, kw_only=True):
    """What code costs on a CPU, for one work-item."""

    instruction: Cost  # cycles for a scalar instruction
    vectorised: Cost  # cycles for an instruction that the driver vectorises across work-items
    step: Cost  # cycles for each integer step of a dependency chain
    float_step: Cost  # cycles for each floating-point step of a dependency chain
    window: Count  # instructions within which out-of-order execution overlaps work-items
    division: Cost  # cycles for an integer division
    barrier: Cost  # cycles at a barrier
    atomic: Cost  # cycles for an atomic operation
    shared: Cost  # further cycles for an atomic operation on global memory
    cache: Cost  # cycles for a scattered read that hits in the last-level cache
    memory: Delay  # seconds for a scattered read from DRAM
    private: Capacity  # bytes of cache that belong to one core
    norm_exponent: Cost  # as `Kernels.norm_exponent`
    functions: Functions
    lanes: Count | None = None  # work-items in one vector; None if the driver vectorises no loops
    masking: Cost | None = None  # slowdown of a vectorised loop whose trip counts differ
