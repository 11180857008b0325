"""`schema`."""

from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from loopx.control_plane import shapes
from loopx.runtime.context import Context
from loopx.runtime.signature import command

if TYPE_CHECKING:
    from loopx.runtime.results.audit import Schemas

SHAPES = {"packet": shapes.Packet, "settlement": shapes.Settlement, "error": shapes.ErrorResult}
SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


@command
def schema(
    ctx: Context, name: Annotated[Literal["packet", "settlement", "error"] | None, "Only this one."] = None
) -> "Schemas":
    """Print the JSON Schemas of the packet, the settlement result and the error.

    Example: loopx schema packet
    """
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schemas = {title: {**dialect, "title": title, **_schema(shape)} for title, shape in SHAPES.items()}
    if name:
        return {"ok": True, "schema": schemas[name]}
    return {"ok": True, "schemas": schemas}


def _schema(hint: Any) -> dict[str, Any]:
    origin, arguments = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        properties = {name: _schema(field) for name, field in get_type_hints(hint).items()}
        return {"type": "object", "properties": properties, "required": sorted(hint.__required_keys__)}
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(member) for member in arguments]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": _schema(arguments[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(arguments[1])}
    return {"type": SCALARS[hint]}
