"""The same processors, wired another way. Each change says in a note what it assumes."""

import re
from collections.abc import Mapping

from msgspec import structs

from hetsim.core.errors import InputError, unknown
from hetsim.core.system import Memory, Origin, Price, System, layers, parameters, rewiring
from hetsim.core.system.files import part, part_files
from hetsim.core.system.layers import Layer
from hetsim.core.units import Dimension, format_quantity, format_size

OWN_KEYS = ("link.bandwidth.", "link.duplex.", "link.mapped.bandwidth.", "link.power")
"""The rest of a `Link` is the host's (staging) or the card's (how kernels use host memory)."""
FULL_LANES = 16


def _own(layer: Layer) -> Layer:
    values = {key: value for key, value in layer.values.items() if key.startswith(OWN_KEYS)}
    return Layer(values, {key: layer.origins[key] for key in values if key in layer.origins})


def link_of(system: System) -> Layer:
    return _own(Layer(parameters.figures(system), system.origins))


def named_link(name: str) -> Layer:
    """A shipped link, such as `pcie4`, or `pcie4x8` for eight of its lanes."""
    names = [other for other in part_files() if re.match(r"pcie|nvlink", other)]
    plain = re.sub(r"[\s_]|\.0", "", name.lower())
    narrow = re.fullmatch(r"(pcie\d)x(1|2|4|8|16)", plain)
    whole = narrow[1] if narrow else plain
    if whole not in names:
        raise unknown("link", name, [*names, "pcie3x4", "pcie4x8"])
    if not narrow or int(narrow[2]) == FULL_LANES:
        return _own(part(whole))
    rate = f"{int(narrow[2]) / FULL_LANES}x ({narrow[2]} of {whole}'s {FULL_LANES} lanes)"
    return _own(layers.changed(part(whole), {"link.bandwidth": rate}, "datasheet"))


COPY_SHARE = Origin("assumed", 0.8), 0.26
"""A copy's rate over the GPU's bandwidth on integrated chips: 14 to 47% in clpeak's logs."""
REWIRED_SPREAD = 0.1


def _rate(value: float) -> str:
    return format_quantity(value, Dimension.BANDWIDTH)


def _part(system: System, prefix: str, renamed: str | None = None) -> dict[str, Origin]:
    """The origins of one part of a system, under its own or another key."""
    return {
        (renamed or prefix) + key.removeprefix(prefix): origin
        for key, origin in system.origins.items()
        if key.startswith(f"{prefix}.")
    }


def _rewired(
    system: System, parts: Mapping[str, object], origins: Mapping[str, Origin], note: str
) -> System:
    changed = parameters.replaced(system, parts)
    present = parameters.figures(changed)
    kept = {key: origin for key, origin in {**system.origins, **origins}.items() if key in present}
    return parameters.checked(structs.replace(changed, origins=kept, notes=(*system.notes, note)))


def integrated(system: System) -> System:
    """No link, and one memory: as fast as the GPU's, and as large as the larger of the two."""
    if system.link is None:
        return system
    gpu, own, host = system.processor("gpu"), system.memory_of("gpu")[1], system.memory_of("cpu")[1]
    memory, (copy_origin, copy_share) = (
        Memory(max(own.capacity, host.capacity), own.bandwidth),
        COPY_SHARE,
    )
    parts = {"link": None, "host.memory": None, "gpu.memory": None, "memory": memory}
    origins = {
        "memory.capacity": Origin("assumed"),
        "memory.bandwidth": Origin("assumed", REWIRED_SPREAD),
        "gpu.copies.bandwidth": copy_origin,
    }
    note = (
        f"assumed: one {format_size(memory.capacity)} memory at the GPU memory's "
        f"{_rate(memory.bandwidth)}; copies at {copy_share:.0%} of that; no shared power limit"
    )
    changes = {"gpu.zero_copy": True, "gpu.copies.bandwidth": copy_share * gpu.bandwidth}
    return _rewired(system, {**parts, **changes}, origins, note)


def discrete(system: System, link_from: System) -> System:
    """A link like that of `link_from`, and a GPU memory like the one that was shared."""
    if system.memory is None:
        return system
    parts = {"link": link_from.link, "host.memory": system.memory, "gpu.memory": system.memory}
    origins = _part(system, "memory", "host.memory") | _part(system, "memory", "gpu.memory")
    for key, origin in _part(link_from, "link").items():
        origins[key] = Origin("assumed", max(origin.spread, REWIRED_SPREAD))
    assert link_from.link is not None
    note = (
        f"assumed: {link_from.name}'s link ({_rate(link_from.link.bandwidth.h2d)}), and a GPU "
        f"memory as large and as fast as the shared one ({_rate(system.memory.bandwidth)})"
    )
    system.processor("gpu")
    gone = dict.fromkeys(("memory", "chip", "gpu.capacity"))
    return _rewired(system, {**parts, **gone}, origins, note)


def with_gpu(system: System, donor: System, link: str | None = None) -> System:
    """This host with the card of `donor`, on the named `link`.

    By default the link is the card's or this host's, whichever is slower. The host keeps its way
    of staging pageable copies, and the card its driver's costs and its price.
    """
    if donor.link is None:
        raise InputError(f"{donor.name} is {donor.arch}, so it has no card to take out")
    staging = system if system.link else donor
    parts = {
        "description": "",
        "notes": tuple(dict.fromkeys((*system.notes, *donor.notes))),
        "gpu": donor.gpu,
        "link": structs.replace(donor.link, pageable=parameters.get(staging, "link.pageable")),
        "host.memory": system.memory_of("cpu")[1],
        "memory": None,
        "chip": None,
        "price": _price(system, donor),
    }
    origins = _part(system, "memory", "host.memory") | _part(donor, "gpu") | _part(donor, "link")
    origins |= _part(staging, "link.pageable") | _part(donor, "price")
    origins |= {key: origin for key, origin in system.origins.items() if key == "price.host"}
    fitted = parameters.replaced(system, parts)
    if link:
        wire, whose = rewiring.named_link(link), link
    elif system.link and system.link.bandwidth.h2d < donor.link.bandwidth.h2d:
        wire, whose = rewiring.link_of(system), "this host's slower link"
    else:
        wire, whose = rewiring.link_of(donor), "the card's own link"
    values = {key: v for key, v in wire.values.items() if donor.link.mapped or "mapped" not in key}
    rate = values["link.bandwidth.h2d"]
    beyond = ", more than the real card can use" * (rate > 1.25 * donor.link.bandwidth.h2d)
    note = (
        f"assumed: {donor.processor('gpu').name} in this host, on {whose} ({_rate(rate)}{beyond}), "
        f"with the driver costs that it has in {donor.name}"
    )
    return _rewired(
        fitted, parameters.with_derived(fitted, values), origins | {**wire.origins}, note
    )


def _price(system: System, donor: System) -> Price | None:
    dates = dict.fromkeys(s.price.date for s in (system, donor) if s.price)
    host, card = parameters.get(system, "price.host"), parameters.get(donor, "price.gpu")
    # Without the card's price, the host's alone would pass for that of the whole.
    return Price(" and ".join(dates), host, card) if card else None
