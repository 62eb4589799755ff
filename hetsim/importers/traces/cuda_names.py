"""What the names of the calls and copies of CUDA, HIP and Intel's GPU runtimes mean."""

import re
from functools import cache

from hetsim.core.trace import Action, ActivityKind

_ACTIONS: dict[str, Action] = {
    "StreamWaitEvent": "stream wait",
    "StreamSynchronize": "stream sync",
    "EventSynchronize": "event sync",
    "DeviceSynchronize": "device sync",
    "ThreadSynchronize": "device sync",
    "CtxSynchronize": "device sync",
    "Free": "free",
    "MemFree": "free",
    "FreeHost": "free",
    "MemFreeHost": "free",
    "HostFree": "free",
    "EventWait": "event sync",
    "EventsWait": "event sync",
    "EventHostSynchronize": "event sync",
    "QueueFinish": "stream sync",
    "CommandQueueSynchronize": "stream sync",
    "CommandListHostSynchronize": "stream sync",
    "USMFree": "free",
}


@cache
def action_of(call: str) -> Action:
    """What a runtime call, such as `cudaStreamSynchronize`, makes the host or a stream do.

    Any call that is not known to wait counts as `issue`, though most of those enqueue nothing.
    """
    verb = re.sub(r"^(cuda|cu|hip|ur|piext|pi|ze)|_.*", "", call)
    if verb.startswith("Memcpy") and "Async" not in verb:
        return "blocking"
    return _ACTIONS.get(verb, "issue")


@cache
def copy_kind(name: str) -> tuple[ActivityKind, bool | None]:
    """The direction of a copy with a name such as `Memcpy HtoD (Pinned -> Device)`.

    The second value says whether its host memory is pageable, and is None if the name does not say.
    """
    name = name.lower()
    # Intel names the two ends: m is pageable memory, h pinned, d the device's and s unified.
    if ends := re.match(r"memcpy ([mh])2[ds]|memcpy [ds]2([mh])", name):
        return "h2d" if ends[1] else "d2h", (ends[1] or ends[2]) == "m"
    pageable = True if "pageable" in name else False if "pinned" in name else None
    if re.search(r"hto[da]|hosttodevice", name):
        return "h2d", pageable
    if re.search(r"[da]toh|devicetohost", name):
        return "d2h", pageable
    return "d2d", False


@cache
def stream_name(number: object) -> str:
    return f"stream {number}"
