"""What every result starts from. `Packet` and `Settlement` are in `loopx.control_plane.shapes`.

Commands import this package's types for the type checker only, so that no call pays for defining them.
"""

from typing import NotRequired, TypedDict

from loopx.control_plane.shapes import NextEffect
from loopx.errors import Error


class Ok(TypedDict):
    ok: bool


class MayFail(Ok):
    error: NotRequired[Error]


class AboutGoal(Ok):
    goal_id: str


class Changed(AboutGoal):
    next_effect: NextEffect


class ListPage(Ok):
    total: int
    offset: int


class PlainText(Ok):
    text: str
