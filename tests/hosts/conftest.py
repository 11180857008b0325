from contextlib import ExitStack

import pytest

from tests.hosts.model import Model
from tests.hosts.real import RealHost


@pytest.fixture
def world(bare, request):
    """As elsewhere; but a run that sleeps and wakes needs the real clock."""
    if "start" in request.fixturenames:
        bare.now = None
    bare("init --objective Ship --goal-id g")
    return bare


@pytest.fixture
def start(world):
    """Starts `loopx run` as a real process. Whatever is left at the end is ended."""
    started = []

    def run(options, *more, **popen):
        started.append(world.popen(f"run {options}", *more, **popen))
        return started[-1]

    yield run
    (world.project / "go").touch()
    for process in started:
        process.terminate()
        process.wait(60)
        process.stdout.close()


@pytest.fixture
def hosts(bare, tmp_path):
    """Sets programs up in one home, each with a model of its own."""
    bare.now = None
    with ExitStack() as stack:

        def set_up(name, **options):
            return RealHost(name, bare.project, tmp_path / "home", stack.enter_context(Model(**options)))

        yield set_up
