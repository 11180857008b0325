"""What can be said of a todo, by `todo add`, `todo update` or an imported file."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict

from loopx.control_plane.model import values
from loopx.control_plane.transitions import leases
from loopx.runtime.options import MOST_CAPABILITIES
from loopx.runtime.signature import OWNERS_OWN, AtMost, stored_options

Clearable = Literal[
    "after",
    "verify",
    "required-capability",
    "target-capability",
    "write-scope",
    "claimed-by",
    "excluded-agent",
    "not-before",
]
_PLURALS = {
    "required_capability": "required_capabilities",
    "target_capability": "target_capabilities",
    "write_scope": "write_scopes",
    "excluded_agent": "excluded_agents",
}


class TodoOptions(TypedDict, total=False):
    after: Annotated[Sequence[str], "A todo that must be done first.", values.todo_reference]
    verify: Annotated[
        str | None, "A shell command that must pass for it to be done.", values.system_text, OWNERS_OWN
    ]
    required_capability: Annotated[
        Sequence[str], "A capability that it needs.", values.capability, AtMost(MOST_CAPABILITIES)
    ]
    target_capability: Annotated[
        Sequence[str], "A capability that it provides.", values.capability, AtMost(MOST_CAPABILITIES)
    ]
    write_scope: Annotated[Sequence[str], "A path or glob that it writes.", leases.write_scope, AtMost(100)]
    claimed_by: Annotated[str | None, "The only agent that may take it.", values.identifier]
    excluded_agent: Annotated[Sequence[str], "An agent that may not take it.", values.identifier]
    not_before: Annotated[str | None, "The earliest time to offer it.", values.instant]


def field_name(option: str) -> str:
    """The field of `Todo` that an option sets."""
    name = option.replace("-", "_")
    return _PLURALS.get(name, name)


def todo_fields(given: Mapping[str, object]) -> dict[str, Any]:
    return {field_name(name): value for name, value in stored_options(TodoOptions, given).items()}
