import pytest

from tests.store.harness import Child, Log


@pytest.fixture
def start():
    """Starts a function in a child process that never outlives the test."""
    children = []

    def start(function, *arguments):
        children.append(Child(function, *arguments))
        return children[-1]

    yield start
    failures = []
    for child in children:
        try:
            child.kill()
        except AssertionError as failure:
            failures.append(failure)
    assert not failures


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")
