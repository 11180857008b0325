import pytest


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
