import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.world import World

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    """No test sees the developer's own state, settings or agent session."""
    for name in list(os.environ):
        is_ours = name.startswith("LOOPX_") and not name.startswith("LOOPX_TEST_")
        if is_ours or name.startswith(("CLAUDE", "CODEX_", "GEMINI_", "ANTHROPIC_", "OPENAI_", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])


@pytest.fixture
def bare(tmp_path):
    """A project without state."""
    return World(tmp_path / "project")


@pytest.fixture
def world(bare):
    """A project with the empty goal `g`."""
    bare("init --objective Ship --goal-id g")
    return bare
