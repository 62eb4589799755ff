"""Groups of options reach a command as the keywords of the Python functions."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

from hetsim.cli import options as o
from hetsim.cli.app import COMMANDS, build_app
from hetsim.core.errors import InputError


def invoke(arguments):
    received = {}

    def command(*, hardware: o.Hardware, formats: Annotated[o.Formats, o.Without("plot")]):
        received.update(hardware=hardware, formats=formats)

    app = typer.Typer()
    app.command()(o.with_groups_expanded(command))
    return CliRunner().invoke(app, arguments.split(), catch_exceptions=False).exit_code, received


def test_a_group_holds_only_what_was_given():
    _, received = invoke("--gpu t4 --set gpu.units=2x --set gpu.clock=1GHz --html a.html --csv")
    assert received["hardware"] == {"gpu": "t4", "set": {"gpu.units": "2x", "gpu.clock": "1GHz"}}
    flags = {"as_json": False, "as_csv": True, "explain": False}
    assert received["formats"] == flags | {"html": Path("a.html")}


def test_an_option_that_a_command_does_not_offer_is_refused():
    assert invoke("--plot a.png") == (2, {})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--set a", "--set takes KEY=VALUE"),
        ("--set a=1 --set a=2", "twice"),
        ("--json --csv", "one"),
    ],
)
def test_bad_values_are_refused_before_the_command_runs(arguments, cause):
    with pytest.raises(InputError, match=cause):
        invoke(arguments)


def test_every_module_with_a_command_is_in_the_application():
    names = [file.stem for file in Path(o.__file__).parent.glob("[a-z]*.py")]
    found = {name for name in names if hasattr(import_module(f"hetsim.cli.{name}"), name)}
    assert found - {"app", "main"} == {*COMMANDS} == {*typer.main.get_command(build_app()).commands}


@pytest.mark.parametrize("command", [[], ["predict"], ["systems"], ["systems", "show"]])
def test_the_help_shows_no_value_beside_a_flag(cli, command):
    status, shown, _ = cli(*command, "--help")
    assert status == 0
    assert "Show this message" in shown
    assert "bool" not in shown.lower()
