"""A detached git worktree that can be reset to any commit, whatever state it was left in."""

import filecmp
import glob
import hashlib
import json
import os
import re
import shutil
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from loopx.system import disk, git, process
from loopx.workspace import dependencies, locks
from loopx.workspace.changes import with_parents
from loopx.workspace.repository import OR_NO_GIT, LandingRefusal, Repository
from loopx.workspace.snapshot import SUBMODULE_MODE

COMMAND_SECONDS = 1800
TAIL_CHARACTERS = 4000
OUR_MOVE = "loopx"  # in the reflog, to tell our moves of HEAD from an agent's
UNFINISHED_OPERATIONS = ("rebase-merge", "rebase-apply", "sequencer")


class TreeConfig(NamedTuple):
    """What all the trees of one branch have in common."""

    repository: Repository
    folder: Path
    state_folder: Path
    copy: tuple[str, ...]
    setup: str | None


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None


def write_json(path: Path, value: object) -> None:
    with disk.typed_errors(str(path)):
        path.parent.mkdir(parents=True, exist_ok=True)
        disk.replace(str(path), [json.dumps(value).encode()])


def is_ours(worktree: str) -> bool:
    link = Path(worktree, ".git")
    return bool(worktree) and link.is_file() and b"/worktrees/loopx-tree-" in link.read_bytes()


class LinkedTree:
    def __init__(self, config: TreeConfig, name: str) -> None:
        self.name = name
        self.top = str(config.folder / name)
        self.project = os.path.normpath(os.path.join(self.top, config.repository.subfolder))
        place = os.path.relpath(self.top, config.repository.git_folder)
        key = hashlib.sha256(os.fsencode(place)).hexdigest()[:12]
        self.git_folder = Path(config.repository.git_folder, "worktrees", f"loopx-tree-{key}")
        self._config = config
        self._checkout = config.repository.top
        self._record = config.state_folder / f"{name}.tree"
        self._partial_git_folder = config.state_folder / f"{name}.partial"
        self._made: set[str] = set()  # by `copy` and `setup`

    def lock(self, *, wait: bool) -> AbstractContextManager[bool]:
        return locks.locked(str(self._record.with_suffix(".lock")), wait=wait)

    def environment(self) -> dict[str, str]:
        roots = read_json(self._config.state_folder / "import-roots") or []
        return {**dependencies.environment(self._checkout, self.top, roots), "PWD": self.project}

    def was_provided(self, path: str) -> bool:
        return not self._made.isdisjoint(with_parents(path))

    def verify(self, head: str) -> None:
        """Make git take this folder for this worktree. Without its link, git would act on the checkout.

        The files are those of gitrepository-layout(5). A killed `git worktree add` can leave them half
        written, which stops every command that lists worktrees; here they appear at once.
        """
        link = Path(self.top, ".git")
        if not self._record.exists():
            self.set_aside(".", "unknown")
        if not (self._record.exists() and os.path.isdir(self.top)):
            write_json(self._record, {"made": [], "manifests": None})
            os.makedirs(self.top)
        self._made = set(read_json(self._record)["made"])
        if link.is_dir():
            self.set_aside(".git", "unknown")
        if not (self.git_folder / "HEAD").exists():
            self._register(head)
        for path, text in ((self.git_folder / "gitdir", link), (link, f"gitdir: {self.git_folder}")):
            content = os.fsencode(f"{text}\n")
            if not path.exists() or path.read_bytes() != content:
                disk.replace(str(path), [content], 0o644)
        if not (self.git_folder / "index").exists():
            self.stage(head, head)

    def _register(self, head: str) -> None:
        partial = self._partial_git_folder
        for folder in (partial, self.git_folder):
            shutil.rmtree(folder, ignore_errors=True)
        partial.mkdir()
        for name, text in (("HEAD", head), ("commondir", "../.."), ("gitdir", f"{self.top}/.git")):
            (partial / name).write_bytes(os.fsencode(f"{text}\n"))
        if Path(self._config.repository.git_folder, "reftable").is_dir():
            (partial / "reftable").mkdir()
        self.git_folder.parent.mkdir(exist_ok=True)
        partial.rename(self.git_folder)

    def stage(self, head: str, tree: str) -> None:
        """Detach HEAD at `head` and put `tree` in the index. No file changes."""
        self._unlock()
        git.run(self.top, "update-ref", "-m", OUR_MOVE, "--no-deref", "HEAD", head)
        git.run(self.top, "read-tree", "--reset", tree)

    def reset(self, commit: str, tree: str | None = None) -> None:
        """Hold exactly `commit`, with `tree` staged on it if given, beside ignored and provided files."""
        self.verify(commit)
        self._force(commit)
        record, manifests = read_json(self._record), dependencies.manifests(self.project)
        is_whole = all(os.path.lexists(os.path.join(self.top, path)) for path in self._made)
        recipe = [list(self._config.copy), self._config.setup]
        if not is_whole or record["manifests"] != manifests or record["recipe"] != recipe:
            write_json(self._record, {**record, "manifests": None})
            self._provide(commit, record["manifests"] if is_whole else None, manifests)
            write_json(self._record, {"made": sorted(self._made), "manifests": manifests, "recipe": recipe})
        if tree:
            git.run(self.top, "read-tree", "--reset", "-u", "--no-recurse-submodules", tree)
            self.update_submodules()

    def _unlock(self) -> None:
        locks.outwait(map(str, [*self.git_folder.glob("*.lock"), *self.git_folder.glob("reftable/*.lock")]))
        for name in UNFINISHED_OPERATIONS:
            shutil.rmtree(self.git_folder / name, ignore_errors=True)

    def _force(self, commit: str) -> None:
        self._unlock()
        _check_out(self.top, commit, sorted(self._made))
        self.update_submodules()

    def update_submodules(self) -> None:
        _update_submodules(self._checkout, self.top)

    def _to_copy(self) -> list[str]:
        """What `copy` names in the checkout, relative to its top."""
        project, paths = self._config.repository.project, []
        for pattern in self._config.copy:
            found = glob.glob(pattern, root_dir=project, recursive=True, include_hidden=True)
            paths += [os.path.relpath(os.path.join(project, path), self._checkout) for path in found]
        return paths

    def _provide(self, commit: str, before: dict[str, str] | None, manifests: dict[str, str]) -> None:
        """Copy what the project needs, run `setup`, and note every file that this made."""
        repository = self._config.repository
        paths = dependencies.installed(repository) + self._to_copy()
        for path in paths:
            if {"..", ".", ".git", ".loopx"}.isdisjoint(path.split(os.sep)):
                with disk.typed_errors(path):
                    dependencies.copy(path, self._checkout, self.top)
        before = before or dependencies.manifests(repository.project)
        command = self._config.setup or dependencies.node_install(self.project, before, manifests)
        if command and (complaint := self.run(command, self.project, {})):
            hint = f"Fix what it reports, change `setup`, {OR_NO_GIT}"
            raise LandingRefusal("setup_failed", f"`{command}` failed in a worktree:\n{complaint}", hint)
        self._made = set()
        if paths or command:
            options = ("--porcelain", "-z", "-uall", "--ignored=matching", "--no-renames")
            entries = git.fields(git.run(self.top, "status", *options).output)
            made = [entry[3:].removesuffix("/") for entry in entries if entry.startswith(("??", "!!"))]
            self._made = {
                _outermost_environment(self.top, path) for path in made if "__pycache__" not in path
            }
            self._force(commit)  # undoes what `setup` did to tracked files

    def run(self, command: str | list[str], folder: str, variables: dict[str, str]) -> str | None:
        """Run `setup` or a hook. Returns None if it succeeds, and else the end of what it printed."""
        finished = process.shell(command, folder, COMMAND_SECONDS, env=self.environment() | variables)
        if finished.exit_code == 0:
            return None
        return finished.output[-TAIL_CHARACTERS:] or "(it printed nothing)"

    def set_aside(self, path: str, label: str) -> None:
        """Move what no commit can hold to a folder that is never cleared."""
        source = Path(self.top, path)
        if os.path.lexists(source):
            kept = self._config.folder / "kept.files"
            kept.mkdir(exist_ok=True)
            target = Path(tempfile.mkdtemp(prefix=f"{label}-", dir=kept), self.name, path)
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)

    def set_aside_edited_copies(self) -> None:
        """Files such as `.env`. A folder that `copy` names is not searched, as builds write to those."""
        record = read_json(self._record)
        self._made = set(record["made"] if record else ())
        for path in filter(self.was_provided, self._to_copy()):
            ours, owners = Path(self.top, path), Path(self._checkout, path)
            if ours.is_file() and not filecmp.cmp(ours, owners):
                self.set_aside(path, "copy")

    def remove(self) -> None:
        moves = [(Path(self.top), Path(f"{self.top}.partial")), (self.git_folder, self._partial_git_folder)]
        for folder, partial in moves:
            shutil.rmtree(partial, ignore_errors=True)
            if folder.is_dir():
                folder.rename(partial)  # so that a kill leaves no half of it
                shutil.rmtree(partial, ignore_errors=True)
        self._record.unlink(missing_ok=True)


def _outermost_environment(top: str, path: str) -> str:
    """The `node_modules` or virtual environment that holds `path`, or else the path itself."""
    folders = reversed(with_parents(path))
    return next((folder for folder in folders if dependencies.is_environment(Path(top, folder))), path)


def _check_out(top: str, commit: str, spared: list[str]) -> None:
    options = ("--quiet", "--force", "--detach", "--no-recurse-submodules")
    no_hooks = ("-c", f"core.hooksPath={os.devnull}")
    git.run(top, *no_hooks, "checkout", *options, commit, variables={"GIT_REFLOG_ACTION": OUR_MOVE})
    patterns = ["/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in spared]
    # Python trusts bytecode whose source has the same size and second, as a quick reset can leave it.
    patterns.append("!__pycache__")
    git.run(top, "clean", "-ffdq", *(f"--exclude={pattern}" for pattern in patterns))


def _update_submodules(checkout: str, top: str) -> None:
    """Fill each submodule from the owner's copy of it, which needs no network."""
    if not os.path.exists(os.path.join(top, ".gitmodules")):
        return
    for entry in git.fields(git.run(top, "ls-files", "-z", "--stage").output):
        details, path = entry.split("\t", 1)
        mode, commit, _ = details.split()
        source, target = os.path.join(checkout, path), os.path.join(top, path)
        if mode != SUBMODULE_MODE or not os.path.exists(os.path.join(source, ".git")):
            continue
        if not os.path.exists(os.path.join(target, ".git", "HEAD")):
            with tempfile.TemporaryDirectory(dir=os.path.dirname(target)) as clone:
                git.run(top, "clone", "--quiet", "--shared", "--no-checkout", source, clone)
                os.makedirs(target, exist_ok=True)
                os.rename(os.path.join(clone, ".git"), os.path.join(target, ".git"))
        locks.outwait(map(str, Path(target, ".git").glob("*.lock")))
        _check_out(target, commit, [])
        _update_submodules(source, target)
