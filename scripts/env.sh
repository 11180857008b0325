# Sourced by the other scripts. `use_venv [EXTRAS]` installs the project into .venv, once, and puts it on the PATH.
cd "$(dirname "$0")/.."

use_venv() {
    stamp=".venv/installed${1:+-$1}"
    if ! cmp -s pyproject.toml "$stamp"; then
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "loopx needs Python 3.11 or later")'
        echo "Installing loopx into .venv ..." >&2
        [ -x .venv/bin/pip ] || python3 -m venv .venv
        .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".${1:+[$1]}" >&2
        cp pyproject.toml "$stamp"
    fi
    PATH="$PWD/.venv/bin:$PATH"
}
