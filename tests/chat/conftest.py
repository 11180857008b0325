import pytest

from tests.chat.services import SERVICES
from tests.commands.test_notify import receiver  # noqa: F401


@pytest.fixture(params=SERVICES)
def chat(request, monkeypatch):
    """Each service in turn, set up in the user's configuration."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with SERVICES[request.param]() as service:
        service.configure()
        yield service


@pytest.fixture
def synced(world, chat):
    """The goal `g` with the todo `work`, after its first sync."""
    world("todo add Work --todo-id work")
    world("chat sync")
    return world
