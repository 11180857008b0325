import pytest

from loopx.workspace import locks
from tests.workspace.repos import new_repository, open_workspace


@pytest.fixture(autouse=True)
def plain_git(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setattr(locks, "STALE_SECONDS", 0.3)
    monkeypatch.setattr(locks, "PACKING_SECONDS", 0.3)


@pytest.fixture
def repo(tmp_path):
    return new_repository(tmp_path / "my 项目", {"a.txt": "a\n", "b.txt": "b\n", ".gitignore": "*.log\n"})


@pytest.fixture
def workspace(repo):
    return open_workspace(repo)
