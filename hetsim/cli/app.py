"""The commands of `hetsim`. Modules import their studies and reports late, to start quickly."""

import inspect
import os
import pkgutil
import sys
from collections import Counter
from collections.abc import Callable
from functools import wraps
from importlib import import_module, metadata
from inspect import Parameter
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from hetsim import cli
from hetsim.cli import interrupts
from hetsim.cli.options import Explain
from hetsim.cli.output import explaining, one_form, waiting, warn
from hetsim.cli.terminal import spell_missing_characters
from hetsim.core.errors import HetsimError, InputError
from hetsim.core.files import is_file
from hetsim.core.outputs import PAGE, PLOT, TIMELINE, paths_among, protecting_inputs
from hetsim.opencl.binding import missing_pyopencl

_OUTPUTS = {"plot": PLOT, "html": PAGE, "timeline": TIMELINE, "output": None, "export": None}
"""Options that name a file to write. Where its kind depends on the command, the study checks it."""
_SLOW_BYTES = 20 << 20
"""No other thread runs while JSON is decoded, so a larger input cannot wait for the timer."""


class _Command(TyperCommand):
    """What every command does before its own work."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser would keep only the last value of an option that is given twice."""
        given: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for option, count in Counter(given).items():
            if count > 1 and not (option.multiple or option.is_flag or ctx.resilient_parsing):
                raise InputError(
                    f"{option.opts[0]} is given {count} times, "
                    f"but {ctx.info_name} takes one value for it"
                )
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Clashing options are refused before any long work, and an interrupt is answered."""
        one_form(ctx.params.get("as_json"), ctx.params.get("as_csv"))
        outputs = [(ctx.params.get(name), kind) for name, kind in _OUTPUTS.items()]
        inputs = [value for name, value in ctx.params.items() if name not in _OUTPUTS]
        if any(path.stat().st_size > _SLOW_BYTES for path in paths_among(inputs) if is_file(path)):
            waiting.show()
        try:
            with protecting_inputs(outputs, inputs):
                return super().invoke(ctx)
        except BaseException as failure:
            if isinstance(failure, KeyboardInterrupt) or (
                interrupts.requested and not isinstance(failure, typer.Exit)
            ):
                _fail("interrupted", failure, interrupts.STATUS)
            raise


def _with_explain(command: Callable[..., None]) -> Callable[..., None]:
    """Give `--explain` to a command that prints tables. The table printer acts on it."""
    signature = inspect.signature(command)
    if "as_json" not in signature.parameters:
        return command

    @wraps(command)
    def explained(explain: bool = False, **options: Any) -> None:
        token = explaining.set(explain)
        try:
            command(**options)
        finally:
            explaining.reset(token)

    added = Parameter("explain", Parameter.KEYWORD_ONLY, default=False, annotation=Explain)
    parameters = [*signature.parameters.values(), added]
    vars(explained)["__signature__"] = signature.replace(parameters=parameters)
    return explained


app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
# Each module of this package names its own commands, and its groups of subcommands.
for module in pkgutil.iter_modules(cli.__path__):
    if module.name not in ("app", "completion", "main", "supervisor"):
        loaded = import_module(f"{cli.__name__}.{module.name}")
        for command in getattr(loaded, "COMMANDS", ()):
            if isinstance(command, typer.Typer):
                app.add_typer(command)
                for subcommand in command.registered_commands:
                    assert subcommand.callback
                    subcommand.cls, subcommand.callback = (
                        _Command,
                        _with_explain(subcommand.callback),
                    )
            else:
                app.command(cls=_Command)(_with_explain(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        sys.stdout.write(f"hetsim {metadata.version('hetsim')}\n")
        raise typer.Exit


@app.callback()
def hetsim(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """How long will this work take on that CPU-GPU system, run this way, and why?"""


def _fail(message: str, failure: BaseException, status: int) -> NoReturn:
    warn("; ".join([message, *getattr(failure, "__notes__", ())]))
    sys.exit(status)


def dispatch() -> None:
    """Exits with 2 for bad input, 1 for a failure of the machine, and 130 when interrupted."""
    spell_missing_characters()
    try:
        try:
            app()
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        _fail("interrupted", interrupt, interrupts.STATUS)
    except HetsimError as error:
        _fail(str(error), error, 2 if isinstance(error, InputError) else 1)
    except ModuleNotFoundError as error:
        if error.name != "pyopencl":
            raise
        _fail(missing_pyopencl(), error, 1)
    except MemoryError as error:
        _fail("out of host memory; choose a smaller size", error, 1)
    except OSError as error:
        if not error.filename:  # or Python would try to flush it again, and fail aloud
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        _fail(f"{error.filename or 'input or output failed'}: {error.strerror or error}", error, 1)
