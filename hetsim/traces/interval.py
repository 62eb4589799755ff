"""The 90% interval of a time that is predicted from a trace."""

import math
from collections.abc import Mapping

from hetsim.core.system import System
from hetsim.model.costs.commands import HOST_THREAD, STAGING
from hetsim.traces.recording import Recording, Rewrite

HOST_SPREAD = 0.15
"""The host's own work differs by this share between runs."""
CACHE_REFILL = 300e-6
"""Staging a large copy evicts the host's caches, which can cost its next work this many seconds."""


def interval(
    recording: Recording,
    rewrite: Rewrite,
    system: System,
    seconds: float,
    shares: Mapping[str, float],
) -> tuple[float, float]:
    """Bounds around the predicted `seconds`. `shares` are each resource's of the critical path.

    They start from simulations with every uncertain cost at its fast and at its slow end. They are
    then widened for the host's work and for pageable staging, which differ from run to run, and by
    the error with which the trace replays on its own system.
    """
    uncertainty = system.uncertainty
    low, high = seconds / (1 + uncertainty.repeat), seconds * (1 + uncertainty.repeat)
    if not recording.unchanged(recording.plan(rewrite), system):
        fast, slow = recording.bounds(rewrite, system, seconds)
        low, high = min(low, fast), max(high, slow)
    replay, removed = recording.replay, 0.0
    if replay.unprofiled and rewrite != "recorded":
        removed = replay.overhead / max(replay.seconds - replay.compilation, replay.overhead, 1e-9)
    host_share = shares.get(HOST_THREAD, 0.0)
    host_spread = math.hypot(HOST_SPREAD, recording.host_error(system), removed)
    if rewrite in ("pinned", "streams", "zero-copy"):
        low -= min(CACHE_REFILL * recording.staged_copies, host_share * low / 2)
    widening = (1 + abs(recording.error)) * (1 + uncertainty.pageable * shares.get(STAGING, 0.0))
    return (
        low * (1 - host_share * host_spread / (1 + host_spread)) / widening,
        high * (1 + host_share * host_spread) * widening,
    )
