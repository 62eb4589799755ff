"""What a study sets side by side: systems, each wired, fitted and run in some way."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

from msgspec import Struct, structs

from hetsim.core.errors import InputError, located
from hetsim.core.system import System, parameters
from hetsim.core.system.files import SystemLike
from hetsim.core.system.target import Target, choose_target
from hetsim.prediction.search_space import Settings

MAX_CONTENDERS = 64


class Configuration(Struct, frozen=True):
    name: str
    target: Target
    settings: Settings


def choose_configurations(
    systems: Sequence[SystemLike | None],
    archs: Sequence[str | None],
    gpus: Sequence[SystemLike | None],
    settings: Sequence[Settings],
    changes: Mapping[str, object],
) -> list[Configuration]:
    """Every combination. A change applies to those that have the part, and one must have it."""
    count = len(systems) * len(archs) * len(gpus) * len(settings)
    if count > MAX_CONTENDERS:
        raise InputError(f"the study compares {count:,} systems; the limit is {MAX_CONTENDERS}")
    chosen, used = [], set[str]()
    for system, gpu, arch in product(systems, gpus, archs):
        plain = choose_target(system, arch, gpu)
        with located("--set"):
            own = {key: _own_key(plain.system, key) for key in changes}
        used |= {key for key in own if own[key]}
        target = choose_target(system, arch, gpu, {own[k]: changes[k] for k in own if own[k]})
        words = [target.base.name] * (len(systems) > 1)
        link = "".join(gpu.partition("@")[1:]) if isinstance(gpu, str) else ""
        words += [target.donor.name.removesuffix(link) + link] if target.donor else []
        words += [target.system.arch] * (len(archs) > 1)
        for each in settings:
            name = ", ".join(words + [each.mode or "recorded"] * (len(settings) > 1))
            chosen.append(Configuration(name or target.base.name, target, each))
    if idle := {key: value for key, value in changes.items() if key not in used}:
        choose_target(systems[0], archs[0], gpus[0], idle)
    seen = Counter[str]()
    for index, contender in enumerate(chosen):
        seen[contender.name] += 1
        if seen[contender.name] > 1:
            name = f"{contender.name} ({seen[contender.name]})"
            chosen[index] = structs.replace(contender, name=name)
    return chosen


def stale_costs(target: Target) -> list[str]:
    """A note, if the processors or their wiring are not those that prices and power were for."""
    was = {"gpu": target.donor or target.base, "cpu": target.base}
    same = target.system.arch == was["gpu"].arch and all(
        parameters.get(target.system, key) == parameters.get(system, key)
        for device, system in was.items()
        for key in (f"{device}.fp32", f"{device}.bandwidth")
    )
    return ["prices and power do not follow changes to the hardware; --set them too"] * (not same)


def _own_key(system: System, key: str) -> str:
    """The key as this system knows it, or nothing if it is of a part that the system lacks."""
    key = key.removeprefix("gpu.") if system.memory and key.startswith("gpu.memory.") else key
    part = parameters.expand(key)[0].rpartition(".")[0]
    optional = "power" in key or key.startswith("price.")
    return key if optional or not part or parameters.get(system, part) is not None else ""
