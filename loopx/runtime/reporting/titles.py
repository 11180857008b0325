"""What people call the subject of a turn."""

from collections.abc import Iterable

from loopx.control_plane.model.records import Todo
from loopx.control_plane.model.state import State
from loopx.control_plane.model.values import cut
from loopx.control_plane.transitions.subjects.kinds import kind_of, text_of
from loopx.runtime.reporting import words
from loopx.system import secrets

TITLE_BYTES = 160


class Titles:
    """Masked, because the owner's own texts are stored as they were given."""

    def __init__(self, state: State) -> None:
        self._state, self._secrets = state, secrets.known_secrets()
        self._known: dict[str, str] = {}

    def mask(self, text: str) -> str:
        return secrets.mask(text, self._secrets)

    def of_text(self, text: str, todo_id: str = "") -> str:
        return cut(words.title(self.mask(text), todo_id), TITLE_BYTES)

    def learn(self, todos: Iterable[Todo]) -> None:
        """Closed todos that are at hand need not be looked up."""
        self._known.update({todo.todo_id: self.of_text(todo.text, todo.todo_id) for todo in todos})

    def of(self, subject: str) -> str:
        """For any subject, open or closed."""
        if subject not in self._known:
            self._known[subject] = self.of_text(self._text(subject) or subject, subject)
        return self._known[subject]

    def _text(self, subject: str) -> str | None:
        state, kind = self._state, kind_of(subject)
        if kind.name == "todo":
            todo = state.todos.find(subject)
            return todo.text if todo else None
        if kind.name == "message":
            message = state.messages.find(kind.id_of(subject))
            return f"Your message: {message.text.strip()}" if message else None
        if kind.name == "monitor":
            monitor = state.monitors.find(kind.id_of(subject))
            return f"Look at: {monitor.text.strip()}" if monitor else None
        return text_of(state, subject)
