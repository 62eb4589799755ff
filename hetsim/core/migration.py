"""Upgrading files of format 1 to format 2, as they are read. The files themselves never change.

Format 2 renamed some system parameters, and calls the directions of a copy `h2d`, `d2h` and `d2d`.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

DIRECTIONS = {"up": "h2d", "down": "d2h", "within": "d2d"}

RENAMED_PARAMETERS = {
    "up": "h2d",
    "down": "d2h",
    "overlap": "norm_exponent",
    "host.handover": "host.co_run.kernel_delay",
    "host.further_queue": "host.co_run.sync_per_queue",
    "host.dearer": "host.co_run.enqueue_penalty",
    "pageable.piece": "pageable.staging_buffer",
    "pageable.direct": "pageable.inline_limit",
    "pageable.direct_latency": "pageable.inline_latency",
    "pageable.ragged": "pageable.tail_stall",
    "groups.local_step": "groups.carveout_step",
    "warps.room": "groups",
    "warps.delivery": "warps.local_transfer",
    "warps.line": "warps.l1_line",
    "warps.request": "warps.l2_request",
    "warps.latency.step": "warps.latency.alu",
    "warps.latency.first": "warps.latency.l1",
    "warps.latency.cache": "warps.latency.l2",
}
"""Parts of a parameter's dotted key in format 1, and what they are now."""

_OLD_PART = re.compile(rf"(?<![^.])({'|'.join(map(re.escape, RENAMED_PARAMETERS))})(?![^.])")


def current_key(key: str) -> str:
    """The key that a parameter of format 1 has now. Most are unchanged."""
    if "." not in key:  # It names a workload's parameter, which a study can vary too.
        return key
    return _OLD_PART.sub(lambda match: RENAMED_PARAMETERS[match[0]], key)


def upgrade_parameters(table: Mapping[str, Any]) -> dict[str, Any]:
    """A TOML table of system parameters, flattened, with the current keys."""
    return {current_key(key): value for key, value in dotted(table)}


_FITTED = re.compile(r"(?P<value>0\.\d+) ±[\d.]+%(?P<measured> measured)?")
_LATENCY_BOUND = 0.25
"""A chain of dependent operations stays below this share of a CPU's peak rate."""
_TYPICAL_CPU_EFFICIENCY = "0.8 ±25% assumed (vectorised code)"


def upgrade_system(table: Mapping[str, Any]) -> dict[str, Any]:
    """The contents of a system file, flattened, with the current keys and their current meaning."""
    given = dict(dotted(table))
    stated = {key.removeprefix("fine.") for key in given}
    upgraded = {}
    for key, value in given.items():
        plain = key.removeprefix("fine.")
        # `warps.room` only stood in for the limits that `groups` lacked.
        if ".warps.room." in key and current_key(plain) in stated:
            continue
        is_fitted = _is_fitted_cpu_efficiency(plain, str(value), given)
        upgraded[current_key(key)] = _TYPICAL_CPU_EFFICIENCY if is_fitted else value
    return upgraded


def _is_fitted_cpu_efficiency(key: str, text: str, file: Mapping[str, Any]) -> bool:
    """Whether a calibration of format 1 fitted this value to its one latency-bound CPU probe.

    Such a value makes a kernel with stated flops many times too slow. What a user typed is kept.
    """
    machine, fitted = str(file.get("machine", "")), _FITTED.fullmatch(text)
    cpus = ("cpu", "gpu") if machine.startswith("halves") else ("cpu",)
    if not (machine and fitted and key in [f"{cpu}.kernels.efficiency" for cpu in cpus]):
        return False
    measured = bool(fitted["measured"]) or file.get("source") == "measured"
    return measured and float(fitted["value"]) < _LATENCY_BOUND


def upgrade_study(study: dict[str, Any]) -> dict[str, Any]:
    tables = [name for name in ("set", "vary", "cost") if isinstance(study.get(name), dict)]
    return study | {name: upgrade_parameters(study[name]) for name in tables}


def dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values in nested tables, each with its dotted key."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a JSON file in place. What is malformed is left for its schema to report."""
    for recipe in _recipes(record):
        if isinstance(settings := recipe.get("settings"), dict):
            recipe["settings"] = {DIRECTIONS.get(name, name): v for name, v in settings.items()}
    for span in _select(record, "instances", "*", "cases", "*", "timeline", "spans", "*"):
        _rename_direction(span, 1)
    for activity in _select(record, "activities", "*"):
        _rename_direction(activity, 0)
    return record


def _recipes(samples: dict[str, Any]) -> list[dict[str, Any]]:
    timed = _select(samples, "series", "*", "recipe")
    metered = _select(samples, "power", "windows", "*", "*")
    return [recipe for recipe in (*timed, *metered) if isinstance(recipe, dict)]


def _rename_direction(row: object, column: int) -> None:
    if isinstance(row, list) and len(row) > column and isinstance(row[column], str):
        row[column] = DIRECTIONS.get(row[column], row[column])


def _select(value: Any, *path: str) -> list[Any]:
    """The values at the end of a path of keys, in which `*` stands for every item of a list."""
    found = [value]
    for key in path:
        if key == "*":
            found = [item for each in found if isinstance(each, list) for item in each]
        else:
            found = [each[key] for each in found if isinstance(each, dict) and key in each]
    return found
