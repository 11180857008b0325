import os
import shutil

import pytest

from loopx.workspace import snapshot
from loopx.workspace.snapshot import fingerprint
from tests.workspace.repos import commit, git, new_repository, write

FILES = {"a.txt": "one\n", "src/中 文.py": "x = 1\n", ".gitignore": "*.log\n"}


def git_files(folder):
    return {path: path.read_bytes() for path in (folder / ".git").rglob("*") if path.is_file()}


def tree_of(top):
    with snapshot.index_copy(f"{top}/.git") as index:
        found = snapshot.status(top, index)
        return snapshot.write_tree(top, found.changed + found.untracked, index)


def test_the_tree_is_what_git_add_would_stage_and_the_index_is_left_alone(tmp_path, monkeypatch):
    repo = new_repository(tmp_path / "repo", {**FILES, "was_file": "1", "was_folder/x": "2"})
    shutil.rmtree(repo / "was_folder")
    write(repo, {"was_file": None, "was_file/x": "1", "was_folder": "2", "a.txt": None, "x.log": ""})
    write(repo, {"new\nline": b"\0\xff", "empty": ""})
    (repo / "link").symlink_to("src")
    (repo / "src/中 文.py").chmod(0o755)
    (repo / ".bashrc").touch(0o444)
    (repo / ".git/index.lock").touch()
    index = (repo / ".git/index").read_bytes()
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))

    tree = tree_of(str(repo))

    assert (repo / ".git/index").read_bytes() == index
    write(repo, {".git/index.lock": None, ".bashrc": None})
    git(repo, "add", "--all")
    assert tree == git(repo, "write-tree")


@pytest.mark.parametrize("look", [tree_of, fingerprint])
def test_an_edit_in_the_instant_of_the_index_is_seen(tmp_path, look):
    repo = new_repository(tmp_path)
    git(repo, "config", "core.trustctime", "false")
    instant = (1_600_000_000, 1_600_000_000)
    write(repo, {"a.txt": "one"})
    os.utime(repo / "a.txt", instant)
    git(repo, "add", "a.txt")
    os.utime(repo / ".git/index", instant)
    before = look(str(repo))
    write(repo, {"a.txt": "two"})
    os.utime(repo / "a.txt", instant)
    assert look(str(repo)) != before


@pytest.fixture(
    params=["committed", "no commit", "no repository", "no git", "ignored", "submodule", "nested"]
)
def place(request, tmp_path, monkeypatch):
    """The folder to watch, and the one in it that holds FILES."""
    top = tmp_path / "top"
    if request.param == "submodule":
        library = new_repository(tmp_path / "library", FILES)
        git(new_repository(top), "submodule", "add", str(library), "inner")
        return top, top / "inner"
    if request.param == "nested":
        return new_repository(top, {"b": ""}), new_repository(top / "inner", FILES)
    if request.param == "ignored":
        new_repository(tmp_path, {".gitignore": "top\n"})
    write(top, FILES)
    if request.param == "no commit":
        new_repository(top)
    if request.param in ("committed", "no git"):
        new_repository(top, FILES)
    if request.param == "no git":
        monkeypatch.setenv("PATH", str(tmp_path))
    return top, top


def test_the_fingerprint_changes_exactly_when_a_file_does(place):
    top, inner = place
    seen = [fingerprint(str(top))]
    write(
        inner, {"a.txt": "one\n", "src/__pycache__/a.pyc": "", ".pytest_cache/v": "", ".loopx/journal": "x"}
    )
    (inner / ".bashrc").touch(0o444)
    (inner / "empty").mkdir()
    assert fingerprint(str(top)) == seen[0] is not None

    for files in ({"a.txt": "two\n"}, {"a.txt": "six\n"}, {"new": "1"}, {"new": "2"}, {"src/中 文.py": None}):
        write(inner, files)
        seen.append(fingerprint(str(top)))
    (inner / "a.txt").chmod(0o755)
    seen.append(fingerprint(str(top)))
    assert len(set(seen)) == len(seen)

    write(inner, {**FILES, "new": None})
    (inner / "a.txt").chmod(0o644)
    assert fingerprint(str(top)) == seen[0]


def test_the_fingerprint_writes_nothing_and_outlasts_a_commit(tmp_path):
    repo = new_repository(tmp_path, FILES)
    edits = {"private.txt": "mine", "a.txt": None}
    write(repo, edits)
    stored = git_files(repo)
    before = fingerprint(str(repo))
    assert git_files(repo) == stored
    git(repo, "add", "--all")
    commit(repo, {"private.txt": "mine"})
    write(repo, {"ignored.log": "x"})
    assert fingerprint(str(repo)) == before


def test_the_fingerprint_gives_up_when_it_cannot_tell_quickly(tmp_path, monkeypatch):
    assert fingerprint(str(tmp_path / "missing")) is None
    monkeypatch.setattr(snapshot, "FINGERPRINT_SECONDS", 0.05)
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(2**36)
    assert fingerprint(str(tmp_path)) is None
