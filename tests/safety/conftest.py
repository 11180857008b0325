import pytest

from tests.callers import WAYS, Agent
from tests.receiver import receiving


@pytest.fixture(params=WAYS)
def agent(request, world):
    return Agent(world, request.param)


@pytest.fixture
def receiver(bare):
    """The owner's notification service, set up for the project."""
    with receiving() as server:
        bare.env["LOOPX_NOTIFY_URL"] = server.url
        yield server
