"""Reads a command's parameters from its signature. The CLI, MCP and the reference all use this.

A parameter is `Annotated[type, "help", *checks]`. Keyword-only ones are options, and a `Sequence`
repeats. Options that several commands share are a TypedDict, taken as `**options: Unpack[...]`.
Values are converted, checked and masked here, once, whichever way the command was called.
"""

from collections.abc import Callable, Mapping, Sequence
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
    Unpack,
    get_args,
    get_origin,
)

from loopx import json_bytes
from loopx.control_plane.model import values
from loopx.errors import LoopxError, usage
from loopx.runtime.context import Context

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned", bound=Mapping[str, object])
REQUIRED = object()  # in place of a default
MOST_ITEMS = 1000
KIND_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
# Marks a todo, a check or the like. It is kept exactly as the owner gives it, secrets and all.
OWNERS_OWN = object()


class AtMost(NamedTuple):
    """How often an option may repeat."""

    items: int


class Parameter(NamedTuple):
    name: str
    kind: type  # str, int, float or bool; NoneType if only `choices` will do
    help: str
    choices: Sequence[str] = ()
    default: Any = None
    repeats: int = 0  # 0 for a single value
    positional: bool = False
    checks: Sequence[Callable[[Any], object]] = ()
    is_owners_own: bool = False
    hint: Any = None  # the type as it was declared

    @property
    def flag(self) -> str:
        return self.name.upper() if self.positional else "--" + self.name.rstrip("_").replace("_", "-")

    @property
    def is_prose(self) -> bool:
        return self.is_owners_own or any(isinstance(check, values.Text) for check in self.checks)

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

    def stored(self, value: Any) -> Any:
        """A converted value as a record holds it: `none` is None, and a time or a duration is seconds."""
        if self.repeats:
            return list(dict.fromkeys(value))
        if value == "none" and value in self.choices:
            return None
        parsed = [result for check in self.checks if (result := check(value)) is not None]
        return parsed[0] if parsed else value

    def _convert_one(self, value: Any) -> Any:
        if isinstance(value, str):
            word = values.unicode(value)[:40].lower().replace("_", "-")
            for choice in self.choices:
                if word == choice.lower().replace("_", "-"):
                    return choice
            if self.kind in (int, float):
                value = _number(value, self.kind)
        accepted = (int, float) if self.kind is float else (self.kind,)
        if value is None or type(value) not in accepted:
            expected = filter(None, [KIND_NAMES.get(self.kind), *self.choices])
            raise usage(f"expected {' or '.join(expected)}")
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


def _parameter(name: str, annotation: Any, default: Any, *, positional: bool = False) -> Parameter:
    hint, help, *extras = get_args(annotation)
    item, repeats = hint, 0
    if get_origin(hint) is Sequence:
        item = get_args(hint)[0]
        repeats = next((extra.items for extra in extras if isinstance(extra, AtMost)), MOST_ITEMS)
    members = get_args(item) if get_origin(item) in (Union, UnionType) else (item,)
    kind = next((member for member in members if member in KIND_NAMES), NoneType)
    choices = [choice for member in members if get_origin(member) is Literal for choice in get_args(member)]
    checks = [extra for extra in extras if callable(extra)]
    return Parameter(
        name, kind, help, choices, default, repeats, positional, checks, OWNERS_OWN in extras, hint
    )


@cache
def options_in(group: type) -> dict[str, Parameter]:
    """The options that a TypedDict declares. Each may be left out."""
    found = {name: _parameter(name, annotation, None) for name, annotation in group.__annotations__.items()}
    for name, option in found.items():
        if option.repeats or option.kind is bool:
            found[name] = option._replace(default=() if option.repeats else False)
    return found


@cache
def parameters(function: Callable[..., Any]) -> list[Parameter]:
    """Those after `ctx`. They are read without `inspect`, whose import would be a tenth of a call."""
    function = getattr(function, "__wrapped__", function)
    positionals = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(positionals), reversed(function.__defaults__ or ()), strict=False))
    defaults |= function.__kwdefaults__ or {}
    found: list[Parameter] = []
    for name, annotation in function.__annotations__.items():
        if get_origin(annotation) is Unpack:
            found += options_in(get_args(annotation)[0]).values()
        elif name not in ("ctx", "return"):
            default = defaults.get(name, REQUIRED)
            found.append(_parameter(name, annotation, default, positional=name in positionals))
    return found


def stored_options(group: type, given: Mapping[str, object]) -> dict[str, Any]:
    """The options of a group that were given, as records hold them."""
    declared = options_in(group)
    return {name: declared[name].stored(value) for name, value in given.items() if value not in (None, [])}


def _accept(ctx: Context, parameter: Parameter, value: Any) -> Any:
    value = parameter.convert(value)
    if value and values.todo_reference in parameter.checks:
        from loopx.runtime.todo_ids import resolve

        return [resolve(ctx, item) for item in value] if parameter.repeats else resolve(ctx, value)
    if not (value and parameter.is_prose):
        return value
    from loopx.system import secrets

    masked = [secrets.mask(item) for item in value] if parameter.repeats else secrets.mask(value)
    return value if masked != value and parameter.is_owners_own and not ctx.actor().is_agent else masked


def command(
    function: Callable[Concatenate[Context, Arguments], Returned],
) -> Callable[Concatenate[Context, Arguments], Returned]:
    """Check the arguments, then run the function in a context of its own."""
    run: Callable[..., Mapping[str, object]] = function

    @wraps(function)
    def call(ctx: Context, /, *args: Any, **kwargs: Any) -> Any:
        declared = {parameter.name: parameter for parameter in parameters(call)}
        if unknown := kwargs.keys() - declared.keys():
            raise TypeError(f"{function.__name__}() takes no argument {min(unknown)}")
        ctx = ctx.derive()
        with ctx.cleanup:
            checked = [_accept(ctx, one, value) for one, value in zip(declared.values(), args, strict=False)]
            options = {name: _accept(ctx, declared[name], value) for name, value in kwargs.items()}
            result = run(ctx, *checked, *args[len(checked) :], **options)
            # Through JSON, so that the result is what the command prints, and shares nothing with the state.
            return json_bytes.loads(json_bytes.dumps({**result, "dry_run": True} if ctx.dry_run else result))

    return call
