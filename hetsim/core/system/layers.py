"""The figures of system files, laid over one another. Only the top layer need be a whole system."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct, structs

from hetsim.core.errors import located
from hetsim.core.system import Origin, Source, parameters

PLACEHOLDER = "to be given"
"""The note of a part's figure that only sets the scale of others."""


class Layer(Struct, frozen=True):
    """Values in base units and their origins, by dotted key."""

    values: Mapping[str, Any] = {}
    origins: Mapping[str, Origin] = {}
    notes: tuple[str, ...] = ()


def stacked(layers: Iterable[Layer]) -> Layer:
    """Every key of every layer, as the last one to have it gives it."""
    whole = Layer()
    for layer in layers:
        whole = Layer(
            {**whole.values, **layer.values},
            {**whole.origins, **layer.origins},
            tuple(dict.fromkeys((*whole.notes, *layer.notes))),
        )
    return whole


def changed(base: Layer, entries: Mapping[str, object], source: Source) -> Layer:
    """`base` with keys set or added from text.

    As with `--set`, a figure keeps its old spread unless the text gives one, and the ceilings that
    derive from it scale unless they are set too.
    """
    values: dict[str, Any] = {}
    origins: dict[str, Origin] = {}
    for given, text in entries.items():
        for key in parameters.expand(given):
            with located(given):
                if key not in parameters.kinds():
                    values[key] = parameters.parse_plain(key, text)
                    continue
                old = base.values.get(key)
                values[key], origin = parameters.parse_figure(key, str(text), source, old)
            spread = origin.spread or base.origins.get(key, origin).spread
            origins[key] = structs.replace(origin, spread=spread)
    own = Layer(values, origins)
    return stacked((base, _scaled(base, own), own))


def completed(layer: Layer) -> Layer:
    """`layer` with the figures that its others imply. A part, which is no card yet, gets none."""
    if any(origin.note == PLACEHOLDER for origin in layer.origins.values()):
        return layer
    values = parameters.implied(layer.values)
    return stacked((layer, Layer(values, dict.fromkeys(values, Origin("assumed")))))


def _scaled(base: Layer, own: Layer) -> Layer:
    """The ceilings of `base` that follow figures of `own`. One that equals its cause stays so."""
    values: dict[str, float] = {}
    origins: dict[str, Origin] = {}
    for cause, origin in own.origins.items():
        old, new = base.values.get(cause), own.values[cause]
        for key in parameters.followers(cause, own.values) if old else ():
            # A part's units are those of another chip, whose memory this one does not have.
            unrelated = cause.endswith(".units") and base.origins[cause].note == PLACEHOLDER
            if key not in base.values or (unrelated and key.partition(".")[2] == "bandwidth"):
                continue
            before = origins.get(key, base.origins[key])
            if base.values[key] == old and key not in values:
                values[key], origins[key] = new, origin
            else:
                factor = parameters.follows(key, cause, new / old, base.values.get)
                values[key] = values.get(key, base.values[key]) * factor
                note = before.note if "scaled" in before.note else f"{before.note}, scaled"
                spread = max(before.spread, origin.spread)
                origins[key] = Origin("assumed", spread, note.removeprefix(", "))
    return Layer(values, origins)
