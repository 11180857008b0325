import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.postgres_server import PostgresServer, sql, why_unavailable
from tests.world import World

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job passes it on as ignored
    config.addinivalue_line("markers", "soak: quick by default, and at full size under scripts/soak")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With LOOPX_TEST_REQUIRE_ALL=1, as in CI, a skip is a failure."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("LOOPX_TEST_REQUIRE_ALL") == "1":
        report.outcome, report.longrepr = "failed", f"LOOPX_TEST_REQUIRE_ALL=1 forbids: {report.longrepr[2]}"
    return report


pytest_make_collect_report = pytest_runtest_makereport  # a whole module can be skipped too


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


@pytest.fixture(scope="session")
def postgres_server():
    """Shared by the whole run: a test that kills a server starts its own."""
    if reason := why_unavailable():
        pytest.skip(reason)
    with PostgresServer() as server:
        yield server


@pytest.fixture
def database(postgres_server):
    """The URL of an empty database."""
    url = postgres_server.new_database()
    yield url
    # The store keeps idle connections, and a whole run's worth would use up the file descriptors.
    idle = getattr(sys.modules.get("loopx.store.postgres"), "_idle_connections", {})
    while idle:
        for connection in idle.popitem()[1]:
            connection.close()
    sql(postgres_server.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture(params=["files", "postgres"])
def any_bare(request, bare):
    """Like `bare`, once on each store."""
    if request.param == "postgres":
        bare.env["LOOPX_STORE"] = request.getfixturevalue("database")
    return bare


@pytest.fixture
def any_world(any_bare):
    """Like `world`, once on each store."""
    any_bare("init --objective Ship --goal-id g")
    return any_bare
