"""What a Python or Node project needs beyond its tracked files, and how another tree gets it."""

import glob
import hashlib
import os
import re
import shutil
from pathlib import Path

from loopx.system import git
from loopx.workspace.repository import Repository

NODE_INSTALLS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install",
    "bun.lock": "bun install",
    "package-lock.json": "npm install --no-audit --no-fund",
    "package.json": "npm install --no-audit --no-fund",
}
OTHER_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "*.lock", "go.sum")
PATH_VARIABLES = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV")


def installed(repository: Repository) -> list[str]:
    """The checkout's virtual environments, `node_modules` and hooks, relative to its top."""
    top = Path(repository.top)
    manifests = git.fields(git.run(repository.top, "ls-files", "-z", ":(glob)**/package.json").output)
    paths = [(top / manifest).with_name("node_modules") for manifest in manifests]
    paths += [
        marker.parent for folder in {top, Path(repository.project)} for marker in folder.glob("*/pyvenv.cfg")
    ]
    hooks = Path(repository.hooks_folder)  # husky generates an ignored one
    if hooks.is_relative_to(top) and not hooks.is_relative_to(repository.git_folder):
        paths.append(hooks)
    return [path.relative_to(top).as_posix() for path in paths if path.is_dir()]


def copy(path: str, checkout: str, tree: str) -> None:
    """Copy one path into `tree`, whole or not at all. What the tree already has stays."""
    source, target, partial = Path(checkout, path), Path(tree, path), Path(f"{tree}.partial", "copy")
    if os.path.lexists(target):
        if target.is_dir() and source.is_dir() and not is_environment(source):
            for name in os.listdir(source):
                copy(f"{path}/{name}", checkout, tree)
        return
    shutil.rmtree(partial.parent, ignore_errors=True)
    partial.parent.mkdir()
    if (source / "pyvenv.cfg").exists():
        _overlay(source, partial, checkout, tree)
    elif source.is_dir():
        shutil.copytree(source, partial, symlinks=True)
    else:
        shutil.copy2(source, partial)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial.rename(target)
    partial.parent.rmdir()


def is_environment(folder: Path) -> bool:
    return folder.name == "node_modules" or (folder / "pyvenv.cfg").exists()


def _overlay(source: Path, target: Path, checkout: str, tree: str) -> None:
    """A virtual environment that reads the owner's packages, with the tree's scripts and editable installs.

    A link would be cheaper, but `uv run` or `pip install -e .` would then point the owner's at the tree.
    """
    shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns("site-packages"))
    pointers = [path for path in target.glob("bin/*") if not path.is_symlink() and path.is_file()]
    for packages in source.glob("lib/*/site-packages"):
        own = target / packages.relative_to(source)
        own.mkdir()
        for path in {*packages.glob("*.pth"), *packages.glob("*editable*.py")}:
            pointers.append(Path(shutil.copy(path, own)))
        # Read first, since the other .pth files may import from there.
        (own / "!loopx.pth").write_text(f"import sys; sys.path.append({str(packages)!a})\n")
    old = re.compile(re.escape(os.fsencode(checkout)) + rb"(?![\w.-])")
    for path in pointers:
        if b"\0" not in (content := path.read_bytes()):
            path.write_bytes(old.sub(lambda _: os.fsencode(tree), content))


def manifests(project: str) -> dict[str, str]:
    """A digest of each file that says what to install."""
    names = [
        name for each in (*NODE_INSTALLS, *OTHER_MANIFESTS) for name in glob.glob(each, root_dir=project)
    ]
    files = [Path(project, name) for name in names]
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()}


def node_install(project: str, before: dict[str, str], now: dict[str, str]) -> str | None:
    """The command that brings `node_modules` up to date, if its manifests have changed."""
    has_changed = any(before.get(name) != now.get(name) for name in NODE_INSTALLS)
    if has_changed and os.path.isdir(os.path.join(project, "node_modules")):
        return next((command for name, command in NODE_INSTALLS.items() if name in now), None)
    return None


def environment(checkout: str, tree: str, import_roots: list[str]) -> dict[str, str]:
    """This process's variables, with what pointed into the checkout pointing into the tree."""

    def moved(entry: str) -> str:
        real = Path(os.path.realpath(entry))
        if os.path.isabs(entry) and real.is_relative_to(checkout):
            twin = Path(tree, real.relative_to(checkout))
            return str(twin) if twin.exists() else entry
        return entry

    variables = git.environment()
    for name in variables.keys() & PATH_VARIABLES:
        variables[name] = os.pathsep.join(map(moved, variables[name].split(os.pathsep)))
    return with_python_path(variables, [os.path.normpath(os.path.join(tree, root)) for root in import_roots])


def with_python_path(variables: dict[str, str], first: list[str]) -> dict[str, str]:
    joined = os.pathsep.join(filter(None, [*first, variables.get("PYTHONPATH")]))
    return {**variables, "PYTHONPATH": joined} if joined else variables
