"""`hetsim systems` and its subcommands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import hetsim
from hetsim.cli import options as o
from hetsim.cli.output import emit, warn
from hetsim.core.errors import located
from hetsim.core.outputs import SYSTEM, writes

if TYPE_CHECKING:
    from hetsim.core.system import System

app = typer.Typer(name="systems")
_Name = Annotated[str, typer.Argument(metavar="NAME|FILE")]
_All = Annotated[bool, typer.Option("--all", help="Also what each operation of a kernel costs.")]


@app.callback(invoke_without_command=True)
def systems(context: typer.Context, as_json: o.Json = False, as_csv: o.Csv = False) -> None:
    """List, show, compare and import systems."""
    if context.invoked_subcommand is None:
        from hetsim.report.systems import system_data, systems_table

        found = hetsim.systems()
        rows = [system_data(s, origins=False) | {"name": name} for name, s in found.items()]
        emit(as_json, as_csv, lambda: systems_table(found), lambda: {"systems": rows}, lambda: rows)


def _show(system: "System", title: str, full: bool, as_json: bool, as_csv: bool) -> None:
    from hetsim.report.systems import figure_records, system_data, system_table

    table, records = system_table(system, title, full), figure_records(system)
    emit(as_json, as_csv, lambda: table, lambda: system_data(system), lambda: records)


@app.command()
@writes(SYSTEM)
def show(
    name: Annotated[str | None, typer.Argument(metavar="[NAME|FILE]")] = None,
    arch: o.Arch = None,
    gpu: o.Gpu = None,
    set_: o.Set = None,
    output: o.Output = None,
    full: _All = False,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
) -> None:
    """Show a system's figures, each with its key, its spread and its source."""
    from hetsim.core.system.files import write_system
    from hetsim.core.system.target import choose_target

    target = choose_target(name, arch, gpu, o.pairs("--set", set_))
    _show(target.system, target.title, full, as_json, as_csv)
    if output:
        write_system(output, target.saved_as(output.stem))


@app.command()
def diff(
    first: _Name, second: _Name, full: _All = False, as_json: o.Json = False, as_csv: o.Csv = False
) -> None:
    """Show the figures in which two systems differ."""
    from hetsim.core.system.files import load_system
    from hetsim.report.systems import difference_table, differences

    a, b = load_system(first), load_system(second)
    rows = differences(a, b)
    data = {"first": a.name, "second": b.name, "differences": rows}
    emit(as_json, as_csv, lambda: difference_table(a, b, full), lambda: data, lambda: rows)


@app.command("import")
@writes(SYSTEM)
def import_(
    log: Annotated[Path, typer.Argument(metavar="LOG")],
    arch: Annotated[
        str | None,
        typer.Option(metavar="discrete|integrated|cpu", help="Where the log does not show it."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME|INDEX", help="Which GPU, if it has several.")
    ] = None,
    link: Annotated[
        str | None, typer.Option(metavar="NAME", help="The card's link, such as pcie4 or pcie3x8.")
    ] = None,
    set_: o.Set = None,
    output: o.Output = None,
    full: _All = False,
    as_json: o.Json = False,
    as_csv: o.Csv = False,
) -> None:
    """Make a system from a clpeak log, text or XML."""
    from hetsim.core.system import parameters
    from hetsim.core.system.files import write_system
    from hetsim.importers.clpeak.system import import_clpeak

    system = import_clpeak(log, arch, device, link)
    with located("--set"):
        named = {"name": output.stem} if output else {}
        system = parameters.assign(system, named | o.pairs("--set", set_))
    _show(system, f"{system.name}, {system.arch}", full, as_json, as_csv)
    if output:
        write_system(output, system)
    warn(f"use it with --system {output}" if output else "nothing was saved; -o FILE writes it")


COMMANDS = (app,)
