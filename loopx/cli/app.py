"""The typer app, built from the commands' signatures. It gives help, completion and usage errors."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from loopx import __version__
from loopx.cli import terminal
from loopx.cli.views import help_screen
from loopx.cli.views.help_screen import describe
from loopx.errors import usage
from loopx.runtime import catalog
from loopx.runtime.binding import COMMON, Call
from loopx.runtime.signature import REQUIRED, Parameter, parameters

HELP_CELLS = 100


class OwnHelp:
    def format_help(self, ctx: Any, formatter: object) -> None:
        name = "" if ctx.parent is None else ctx.command_path.partition(" ")[2]
        console = terminal.console()
        terminal.print_lines(console, help_screen.screen(name, min(console.width, HELP_CELLS)))


class Command(OwnHelp, TyperCommand):
    pass


class Group(OwnHelp, TyperGroup):
    pass


def _declare(parameter: Parameter) -> inspect.Parameter:
    """Every value is taken as text: the command converts it, as it does for the direct binding."""
    hint: Any = list[str] | None if parameter.repeats else str | None
    default: Any = inspect.Parameter.empty if parameter.default is REQUIRED else None
    if parameter.kind is bool:
        hint, default = bool, False
    settings: dict[str, Any] = {"help": parameter.help}  # for shells that show it when they complete
    if choices := list(parameter.choices):
        settings["autocompletion"] = lambda: choices
    if parameter.positional:
        info = typer.Argument(metavar=parameter.flag, **settings)
    else:
        info = typer.Option(parameter.flag, **settings)
    return inspect.Parameter(
        parameter.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[hint, info]
    )


def _callback(name: str, declared: Sequence[Parameter], calls: list[Call]) -> Callable[..., None]:
    def record(**given: Any) -> None:
        arguments = {key: value for key, value in given.items() if value not in (None, False, [])}
        if arguments.pop("version", False):
            print(f"loopx {__version__}")
            raise typer.Exit
        calls.append(Call(name, {**(calls[-1].arguments if calls else {}), **arguments}))

    signature = inspect.Signature([_declare(parameter) for parameter in declared])
    record.__signature__ = signature  # type: ignore[attr-defined]
    record.__annotations__ = {key: parameter.annotation for key, parameter in signature.parameters.items()}
    return record


def build(calls: list[Call]) -> typer.Typer:
    """An app that only records what was asked; the last of `calls` is the command to run."""
    app = typer.Typer(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
    version = Parameter("version", bool, "Print the version.", default=False)
    app.callback(invoke_without_command=True)(_callback("status", [version, *COMMON], calls))
    groups = {"": app}
    for name, about in catalog.GROUPS.items():
        groups[name] = typer.Typer(cls=Group)
        groups[name].callback(help=about)(_callback(name, COMMON, calls))
        app.add_typer(groups[name], name=name)
    for name in catalog.COMMANDS:
        group, _, word = name.rpartition(" ")
        function = catalog.load(name)
        register = groups[group].command(word, cls=Command, help=describe(function)[0])
        register(_callback(name, [*parameters(function), *COMMON], calls))
    return app


def parse(argv: Sequence[str]) -> Call | None:
    """The call that typer reads in `argv`, or None if it answered by itself."""
    calls: list[Call] = []
    try:
        status = build(calls)(list(argv), prog_name="loopx", standalone_mode=False)
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", "loopx")
        raise usage(error.format_message(), f"See `{path} --help`.") from None
    return calls[-1] if status is None else None
