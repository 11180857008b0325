"""Reads a command's parameters from its signature. The CLI, MCP and the reference all use this.

A parameter is `Annotated[type, "help", *checks]`. Keyword-only ones are options, and a `Sequence`
repeats. Values are converted and checked here, once, whichever way the command was called.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, wraps
from types import NoneType, UnionType
from typing import (
    Any,
    Concatenate,
    Literal,
    NamedTuple,
    ParamSpec,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
)

from loopx.control_plane.model import values
from loopx.errors import LoopxError, usage
from loopx.runtime.context import Context

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
REQUIRED = inspect.Parameter.empty
MOST_ITEMS = 1000


class AtMost(NamedTuple):
    """How often an option may repeat."""

    items: int


class Parameter(NamedTuple):
    name: str
    kind: type  # str, int, float or bool; NoneType if only `choices` will do
    choices: Sequence[str]
    repeats: int  # 0 for a single value
    positional: bool
    default: Any
    help: str
    checks: Sequence[Callable[[Any], object]]

    @property
    def flag(self) -> str:
        return self.name.upper() if self.positional else "--" + self.name.rstrip("_").replace("_", "-")

    def convert(self, value: Any) -> Any:
        if value is None and self.default is None:
            return None
        with values.about(self.flag):
            if not self.repeats:
                return self._convert_one(value)
            if not isinstance(value, list | tuple):
                raise usage("expected a list")
            if len(value) > self.repeats:
                raise LoopxError("limit_exceeded", f"given more than {self.repeats} times", "Give fewer.")
            return [self._convert_one(item) for item in value]

    def _convert_one(self, value: Any) -> Any:
        if isinstance(value, str):
            word = values.unicode(value)[:40].lower().replace("_", "-")
            for choice in self.choices:
                if word == choice.lower().replace("_", "-"):
                    return choice
            if self.kind in (int, float):
                value = _number(value, self.kind)
        if value is None or type(value) not in (self.kind, int if self.kind is float else self.kind):
            expected = [
                {str: "text", int: "a whole number", float: "a number", bool: "true or false"}.get(self.kind)
            ]
            raise usage(f"expected {' or '.join(filter(None, [*expected, *self.choices]))}")
        for check in self.checks:
            check(value)
        return value


def _number(text: str, kind: type) -> object:
    for parse in (int, kind):  # a whole number stays whole, and prints as it was typed
        try:
            return parse(text)
        except ValueError:
            pass
    return text


@cache
def parameters(function: Callable[..., Any]) -> list[Parameter]:
    found = []
    for name, declared in list(inspect.signature(function).parameters.items())[1:]:
        hint, help, *extras = get_args(declared.annotation)
        repeats = 0
        if get_origin(hint) is Sequence:
            hint = get_args(hint)[0]
            repeats = next((extra.items for extra in extras if isinstance(extra, AtMost)), MOST_ITEMS)
        members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        found.append(
            Parameter(
                name,
                next((member for member in members if member in (str, int, float, bool)), NoneType),
                [
                    choice
                    for member in members
                    if get_origin(member) is Literal
                    for choice in get_args(member)
                ],
                repeats,
                declared.kind is not declared.KEYWORD_ONLY,
                declared.default,
                help,
                [extra for extra in extras if callable(extra)],
            )
        )
    return found


def command(
    function: Callable[Concatenate[Context, Arguments], Returned],
) -> Callable[Concatenate[Context, Arguments], Returned]:
    """Check the arguments, then run the function in a context of its own."""

    @wraps(function)
    def call(ctx: Context, /, *args: Any, **kwargs: Any) -> Any:
        by_name = {parameter.name: parameter for parameter in parameters(call)}
        checked = [parameter.convert(value) for parameter, value in zip(by_name.values(), args, strict=False)]
        options = {
            name: by_name[name].convert(value) if name in by_name else value for name, value in kwargs.items()
        }
        ctx = ctx.derive()
        with ctx.cleanup:
            result = cast(Any, function)(ctx, *checked, *args[len(checked) :], **options)
        return {**result, "dry_run": True} if ctx.dry_run else result

    return call
