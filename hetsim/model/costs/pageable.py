"""A copy between the GPU and pageable memory, which the driver passes through pinned memory."""

from msgspec import Struct

from hetsim.core.plan import Copy
from hetsim.core.system import Pageable
from hetsim.model.arithmetic import larger, smaller


class Staging(Struct, frozen=True):
    """The host takes `issue` over a copy. After `lead` it holds the staging thread for `held`.

    Its direction of the link is idle for `stall` more.
    """

    issue: float
    lead: float
    held: float
    stall: float


def staging(copy: Copy, pageable: Pageable, rate: float, pinned_issue: float) -> Staging:
    """`rate` and `pinned_issue` are the link's and the host's, were the memory pinned."""
    way, size, piece = copy.direction, copy.bytes, pageable.staging_buffer
    moving = size / getattr(pageable.bandwidth, way)
    moving = moving + (copy.rows - 1) * getattr(pageable.row, way, 0.0)
    staged = 1.0 * (size > pageable.inline_limit)
    held = staged * getattr(pageable.overhead, way) + moving
    if way == "h2d":
        # One piece crosses the link with nothing being staged beside it.
        lead = staged * (pageable.latency.h2d + smaller(size, piece) / rate)
        # The host thread itself moves a small upload, as part of the call.
        issue = staged * pageable.enqueue + (1 - staged) * (pinned_issue + moving)
        held, uneven = staged * held, size % piece <= pageable.inline_limit
    else:
        lead = pageable.latency.d2h + pageable.ramp * smaller(size / piece, pageable.depth)
        lead = staged * lead + (1 - staged) * pageable.inline_latency
        issue, uneven = pageable.enqueue, True
    # A stall takes the place of the lead, which other copies could have hidden.
    tail_stall = uneven * (size > piece) * (size % piece > 0) * (copy.rows == 1)
    stall = getattr(pageable.tail_stall, way, 0.0) * tail_stall
    return Staging(issue, larger(0, lead - stall), held, stall)
