"""Copied beside a list of names as `sitecustomize.py`, to report where a check's Python finds each name.

It runs in the project's interpreter, which may be an old one and has no loopx.
"""

import atexit
import contextlib
import importlib
import importlib.util
import json
import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))


def report() -> None:
    with open(os.path.join(FOLDER, "names")) as file:
        names = set(json.load(file))
    origins = []
    for name in names.union(name for name in list(sys.modules) if "." not in name):
        with contextlib.suppress(Exception):  # any finder may be installed, and a module may have no spec
            spec = importlib.util.find_spec(name)
            if spec and spec.has_location and spec.origin:
                origins.append(os.path.realpath(spec.origin))
            elif spec and spec.submodule_search_locations:  # a namespace package
                origins.append(os.path.realpath(next(iter(spec.submodule_search_locations))))
    with open(os.path.join(FOLDER, "origins"), "a") as file:
        file.write(json.dumps(origins) + "\n")


if __name__ == "sitecustomize":
    atexit.register(report)
    # The interpreter's own sitecustomize still has to run.
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    this_module = sys.modules.pop(__name__)
    with contextlib.suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules[__name__] = this_module
