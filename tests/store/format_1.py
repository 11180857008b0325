"""States that release 0.1 wrote, and the copies of them that a migration keeps."""

import shutil

from tests.postgres_server import sql
from tests.store.harness import forget, parse
from tests.world import ROOT

FORMAT_1 = ROOT / "tests/data/format-1"
# The same commands on each store. In goal g, `closed` is done; `hard` has failed attempts and an answered
# gate; bob's turn `half` is written back but not spent; alice's turn `begun` is open. Goal h is closed.
# On PostgreSQL a goal records its project's folder. There it is `/`, which exists on every machine.
MID_TURN = FORMAT_1 / "mid-turn"
KEPT_SCHEMAS = "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'loopx_format_1_%'"


def load(world):
    """Put the mid-turn state in the world's store, in place of whatever is there."""
    if url := world.env.get("LOOPX_STORE"):
        dropped = ", ".join(["public", *(name for (name,) in sql(url, KEPT_SCHEMAS))])
        dump = (MID_TURN / "postgres.sql").read_text()
        sql(url, f"DROP SCHEMA {dropped} CASCADE; CREATE SCHEMA public; {dump}")
    else:
        shutil.rmtree(world.project / ".loopx", ignore_errors=True)
        shutil.copytree(MID_TURN / "state", world.project / ".loopx")
        (world.project / ".loopx/.gitignore").write_text("*\n")
    forget()
    return world


def place(world):
    """The variables that name the world's state."""
    if url := world.env.get("LOOPX_STORE"):
        return {"LOOPX_STORE": url}
    return {"LOOPX_STATE_DIR": str(world.project / ".loopx")}


def kept_places(world):
    """The variables that name each kept copy."""
    if url := world.env.get("LOOPX_STORE"):
        return [
            {"LOOPX_STORE": f"{url}?options=-csearch_path%3D{name}"} for (name,) in sql(url, KEPT_SCHEMAS)
        ]
    return [{"LOOPX_STATE_DIR": str(path)} for path in world.project.glob(".loopx/backups/*-format-1")]


def contents(place):
    """All that is stored there, read without loopx."""
    if url := place.get("LOOPX_STORE"):
        tables = ("loopx_format", "loopx_goals", "loopx_journal", "loopx_archive")
        return {table: sorted(sql(url, f"TABLE {table}")) for table in tables}
    folder = ROOT / place["LOOPX_STATE_DIR"]
    paths = [folder / "loopx-state.json", *folder.glob("goals/[!.]*/*")]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.name != "lock"}


def format_of(world):
    if url := world.env.get("LOOPX_STORE"):
        return sql(url, "TABLE loopx_format")[0][0]
    return parse((world.project / ".loopx/loopx-state.json").read_bytes())[0]["format"]
