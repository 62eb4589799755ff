"""How running commands share resources. Pure functions, apart from the event loop.

Command i runs at a speed x_i from 0 to 1, where 1 is its speed alone, and then takes u_ir x_i of
resource r. Speeds rise together, each in proportion to its weight. A command stops rising when
it reaches 1 or when a resource that it uses is full. This is weighted max-min fairness.
"""

from collections.abc import Mapping, Sequence

Uses = Mapping[str, float]

WAITING = 1e-6
"""The weight of a kernel that has no slots: it gets only what the others leave idle."""


def share(
    uses: Sequence[Uses], weights: Sequence[float], capacities: Mapping[str, float]
) -> list[tuple[float, str]]:
    """Each command's speed, and the resource that holds it below 1. A capacity defaults to 1."""
    left = {resource: capacities.get(resource, 1.0) for use in uses for resource in use}
    result = [(1.0, "")] * len(uses)
    rising = list(range(len(uses)))
    while rising:
        pull: dict[str, float] = {}
        for i in rising:
            for resource, amount in uses[i].items():
                pull[resource] = pull.get(resource, 0.0) + amount * weights[i]
        if all(sum(uses[i].get(r, 0.0) for i in rising) <= left[r] + 1e-12 for r in pull):
            break
        level, full = 1 / max(weights[i] for i in rising), ""
        for resource, amount in pull.items():
            if amount * level > left[resource] + 1e-12:
                level, full = max(0.0, left[resource]) / amount, resource
        for i in list(rising):
            if uses[i].get(full) or (not full and weights[i] * level >= 1 - 1e-12):
                speed = min(1.0, weights[i] * level)
                result[i] = speed, full
                rising.remove(i)
                for resource, amount in uses[i].items():
                    left[resource] -= amount * speed
    return result


def ration(wanted: Mapping[str, float]) -> dict[str, float]:
    """The share of what it wants that each user gets of one resource, which is dealt out evenly.

    A user that wants more never takes anything from one that gets less than it does.
    """
    left, shares = 1.0, {}
    for done, user in enumerate(sorted(wanted, key=wanted.__getitem__)):
        got = min(wanted[user], left / (len(wanted) - done))
        left, shares[user] = left - got, got / wanted[user] if wanted[user] else 1.0
    return shares


def place(slots: Sequence[float]) -> list[float]:
    """The share of its wanted slots that each kernel gets, in order of arrival, of what is left."""
    free, shares = 1.0, []
    for wanted in slots:
        wanted = min(wanted, 1.0)
        got = min(wanted, free)
        shares.append(max(got / wanted, WAITING))
        free -= got
    return shares
