"""Makes sure, before anything is paid, that work can be checked in a worktree and committed."""

import json
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from loopx.errors import LoopxError
from loopx.system import git, process, secrets
from loopx.system.process import Finished
from loopx.workspace import dependencies, import_probe, snapshot
from loopx.workspace.changes import with_parents
from loopx.workspace.checks import Checker, CheckVerdict, WorkspaceCheck
from loopx.workspace.linked_tree import LinkedTree, TreeConfig, read_json, write_json

PROBE_SECONDS = 30


def unusable(cause: str) -> LoopxError:
    hint = "Commit what it needs, name that in `copy`, install it with `setup`, or run with --no-git."
    return LoopxError("worktree_unusable", secrets.mask(cause), hint)


class Preflight:
    """Everything is tried at the checkout's HEAD, so that a worktree and the checkout can be compared."""

    def __init__(self, config: TreeConfig, checker: Checker, tree: LinkedTree) -> None:
        self._repository = repository = config.repository
        self._checker = checker
        self._tree = tree
        self._roots = config.state_folder / "import-roots"
        self._head = repository.resolve("HEAD")
        files = git.fields(git.run(repository.top, "ls-tree", "-rz", "--name-only", self._head.id).output)
        self._tracked = {".", *(path for file in files for path in with_parents(file))}
        sources = {path for file in files if file.endswith(".py") for path in with_parents(file)}
        outermost = [
            path for path in sources if posixpath.join(posixpath.dirname(path), "__init__.py") not in sources
        ]
        self._names = sorted({posixpath.basename(path).removesuffix(".py") for path in outermost})

    def run(self, checks: Sequence[WorkspaceCheck]) -> dict[str, Finished]:
        if Path(self._repository.subfolder).as_posix() not in self._tracked:
            raise unusable(f"no file of {self._repository.project} is committed, so a worktree would lack it")
        self._tree.reset(self._head.id)
        self._require_own_node_packages()
        if self._names:
            self._run_on_own_code(WorkspaceCheck("python", _start_python))
        results = {}
        for check in checks:
            self._require_relative(check.command)
            finished = self._run_on_own_code(check)
            if finished.exit_code not in (0, None):
                finished = self._compare_with_checkout(check, finished)
            self._checker.note(self._head, check, CheckVerdict(finished))
            results[check.command] = finished
        return results

    def _in_checkout(self, path: str) -> str | None:
        """The path relative to the checkout, if it is one of the owner's tracked files or folders."""
        relative = Path(os.path.relpath(os.path.realpath(path), self._repository.top)).as_posix()
        return relative if relative in self._tracked else None

    def _require_relative(self, command: str) -> None:
        for path in re.findall(re.escape(self._repository.top) + r"""[^\s"';&|)]*""", command):
            if self._in_checkout(path):
                raise unusable(f"`{command}` names {path} in your checkout; give it a relative path instead")

    def _require_own_node_packages(self) -> None:
        for folder in dependencies.installed(self._repository):
            packages = Path(self._tree.top, folder)
            for link in [*packages.glob("*"), *packages.glob("@*/*")]:
                if link.is_symlink() and self._in_checkout(str(link)):
                    raise unusable(
                        f"{link} leads to your checkout, so checks would not test a worktree's code"
                    )

    def _run_on_own_code(self, check: WorkspaceCheck) -> Finished:
        """An editable install leads to the checkout. Put the tree's folders first, and see that it helps."""
        finished, foreign = self._probe(check)
        if foreign:
            roots = {posixpath.dirname(path.removesuffix("/__init__.py")) for path in foreign}
            write_json(self._roots, sorted(roots.union(read_json(self._roots) or [])))
            finished, foreign = self._probe(check)
        if foreign:
            raise unusable(
                f"in a worktree, `{check.command}` still imports {min(foreign)} from your checkout"
            )
        return finished

    def _probe(self, check: WorkspaceCheck) -> tuple[Finished, set[str]]:
        """Run the check, and list what any Python that it starts would import from the checkout."""
        with tempfile.TemporaryDirectory(prefix="loopx-probe-") as probe:
            shutil.copy(import_probe.__file__, Path(probe, "sitecustomize.py"))
            Path(probe, "names").write_text(json.dumps(self._names))
            Path(probe, "origins").touch()

            def probed(folder: str, variables: dict[str, str]) -> Finished:
                return check.run(folder, dependencies.with_python_path(variables, [probe]))

            finished = self._checker.run(self._tree, self._head, check._replace(run=probed))
            reports = Path(probe, "origins").read_text().splitlines()
        origins = {origin for report in reports for origin in json.loads(report)}
        return finished, {path for path in map(self._in_checkout, origins) if path}

    def _compare_with_checkout(self, check: WorkspaceCheck, finished: Finished) -> Finished:
        at_home = check.run(self._repository.project, git.environment())
        if at_home.exit_code != finished.exit_code:  # once more, in case it is flaky or minds the probe
            finished = self._checker.run(self._tree, self._head, check, alone=True)
        if finished.exit_code not in (0, at_home.exit_code):
            unseen = ", ".join(snapshot.status(self._repository.top).paths[:10]) or "nothing"
            raise unusable(
                f"`{check.command}` exits {at_home.exit_code} in your checkout, but {finished.exit_code} in a"
                f" worktree, which has no ignored files (uncommitted: {unseen})\n{finished.output[-2000:]}"
            )
        return finished


def _start_python(folder: str, variables: dict[str, str]) -> Finished:
    """In an empty folder: `python -c` puts its folder first on the path, which `pytest` would not."""
    python = shutil.which("python", path=variables.get("PATH")) or "python3"
    with tempfile.TemporaryDirectory() as elsewhere:
        return process.shell([python, "-c", "pass"], elsewhere, PROBE_SECONDS, env=variables)
