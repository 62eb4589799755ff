"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from hetsim.core.errors import InputError

_HARDWARE, _HOW, _OUTPUT = "Hardware", "How to run", "Output"


def _option(name: str, metavar: str | None, text: str, panel: str | None = None) -> object:
    return Option(
        *name.split(), metavar=metavar, help=text, rich_help_panel=panel, show_default=False
    )


System = Annotated[str | None, _option("--system", "NAME|FILE", "See: hetsim systems.", _HARDWARE)]
Arch = Annotated[
    str | None, _option("--arch", "discrete|integrated", "Rewire the system.", _HARDWARE)
]
Gpu = Annotated[
    str | None,
    _option("--gpu", "NAME|FILE[@LINK]", "Put another system's GPU in this host.", _HARDWARE),
]
Set = Annotated[
    list[str] | None,
    _option(
        "--set",
        "KEY=VALUE",
        "Change a figure, as in link.bandwidth=128GB/s or gpu.units=2x.",
        _HARDWARE,
    ),
]
Devices = Annotated[
    list[str] | None, _option("--device", "NAME|INDEX", "See: hetsim devices.", _HARDWARE)
]
Halves = Annotated[bool, _option("--halves", None, "Let half of the CPU play the GPU.", _HARDWARE)]

Param = Annotated[
    list[str] | None, _option("--param", "NAME=VALUE", "Set a parameter, as in n=1e6.")
]
Size = Annotated[str | None, _option("--size", "NAME", "A named size, such as small or large.")]
TimeLimit = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help="Leave out a workload if one build or run takes longer.",
        show_default="60",
    ),
]
Rounds = Annotated[int | None, _option("--rounds", "N", "Time each case so many times.")]
Seed = Annotated[int | None, _option("--seed", "N", "Draw from this seed.")]

Mode = Annotated[
    str | None,
    _option(
        "--mode",
        "MODE",
        "copy, streams, zero-copy, co-run, cpu; a trace's recorded, unprofiled.",
        _HOW,
    ),
]
HostMemory = Annotated[
    str | None, _option("--host-memory", "pinned|pageable", "Pinned by default.", _HOW)
]
Streams = Annotated[
    int | None, _option("--streams", "N", "Queues that the chunks are dealt to.", _HOW)
]
Chunks = Annotated[
    int | None, _option("--chunks", "N", "Pieces that the GPU's work is cut into.", _HOW)
]
Order = Annotated[
    str | None, _option("--order", "chunk|stage", "Issue chunk by chunk or stage by stage.", _HOW)
]
CpuShare = Annotated[
    float | None, _option("--cpu-share", "0..1", "The CPU's share of a co-run.", _HOW)
]
GpuMode = Annotated[
    str | None, _option("--gpu-mode", "MODE", "How a co-run's GPU share runs.", _HOW)
]

Json = Annotated[bool, _option("--json", None, "Print JSON.", _OUTPUT)]
Csv = Annotated[bool, _option("--csv", None, "Print CSV.", _OUTPUT)]
Explain = Annotated[bool, _option("--explain", None, "Show every note, not only three.", _OUTPUT)]
Plot = Annotated[
    Path | None, _option("--plot", "FILE", "Draw a picture: PNG, SVG or PDF.", _OUTPUT)
]
Timeline = Annotated[
    Path | None, _option("--timeline", "FILE", "Write a trace for Perfetto.", _OUTPUT)
]
Output = Annotated[Path | None, _option("--output -o", "FILE", "Write the result here.", _OUTPUT)]


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    """Repeated `KEY=VALUE` options as a mapping."""
    split = [text.partition("=") for text in given or ()]
    for key, _, value in split:
        if not (key.strip() and value.strip()):
            raise InputError(f"{option} takes KEY=VALUE, not '{key}'")
    keys = [key.strip() for key, _, _ in split]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"{option} gives {twice[0]} twice; give it once")
    return {key.strip(): value.strip() for key, _, value in split}
