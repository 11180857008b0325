"""`install`, `uninstall` and `heartbeat-prompt`: wiring loopx into a host."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from loopx.agents import catalog
from loopx.agents.catalog import HookedName
from loopx.control_plane.model import values
from loopx.errors import LoopxError, usage
from loopx.hosts import prompts
from loopx.runtime import run_settings, wiring
from loopx.runtime.context import Context
from loopx.runtime.options import Capabilities
from loopx.runtime.signature import command
from loopx.store import discovery
from loopx.system import disk
from loopx.system import settings as system_settings

if TYPE_CHECKING:
    from loopx.runtime.results.base import PlainText
    from loopx.runtime.results.hosts import Installed, Uninstalled

LONGEST_CRON_COMMAND = 990  # Debian's cron takes no more
HOOK_SECONDS = 20
OUR_MARK = "Written by `loopx install`"
KEEPS_FOLDER = ".loopx-keep"  # an empty file, for a folder that a host needs to find
Writes = dict[str, str | None]  # each file's new text; None removes it


@command
def install(
    ctx: Context,
    target: Annotated[HookedName | Literal["cron", "systemd"], "What to wire loopx into."],
    run_arguments: Annotated[
        Sequence[str], "After --: more arguments for `loopx run`.", values.system_text
    ] = (),
    *,
    host: Annotated[
        str | None,
        "For cron and systemd: the agent to run. Default: as set, else claude.",
        run_settings.host_list,
    ] = None,
    agent_cmd: Annotated[str | None, "For cron and systemd: or this command.", values.system_text] = None,
) -> "Installed | PlainText":
    """Add hooks and a skill to this project's settings for a host, or print an entry for cron or systemd.

    Example: loopx install claude --dry-run
    """
    if target == "cron" or target == "systemd":
        if host and agent_cmd:
            raise usage("give either --host or --agent-cmd")
        agent = ["--agent-cmd", agent_cmd] if agent_cmd else ["--host", host or "claude"]
        if not (host or agent_cmd) and _is_agent_set(ctx, run_arguments):
            agent = []
        return {"ok": True, "text": _schedule(ctx, target, [*agent, *run_arguments])}
    if host or agent_cmd or run_arguments:
        raise usage("--host, --agent-cmd and arguments after -- go with cron and systemd")
    where = ["--state-dir", ctx.named_directory] if ctx.named_directory else []
    hooks = catalog.hooks(target)
    line = hooks.line(f"{wiring.loopx_word()} {shlex.join(['hook', target, *where])}")
    changed = _rewire(ctx, target, line)
    then = "Ask the agent to use the loopx skill. Hooks act only in threads that it binds."
    if hooks.writable_option and (outside := _state_outside_checkout(ctx)):
        start = shlex.join([target, hooks.writable_option, outside])
        then = f"Start it as `{start}`, or its sandbox cannot write the state. {then}"
    return {"ok": True, "host": target, "changed": changed, "trust": hooks.trust, "then": then}


@command
def uninstall(ctx: Context, host: Annotated[HookedName, "The host to take loopx out of."]) -> "Uninstalled":
    """Remove what `install` added, and nothing else.

    Example: loopx uninstall claude
    """
    return {"ok": True, "host": host, "changed": _rewire(ctx, host, None)}


@command
def heartbeat_prompt(ctx: Context, *, available_capability: Capabilities = ()) -> "PlainText":
    """Print the prompt for a Codex App automation. It never needs changing: the packet carries the rest.

    Example: loopx heartbeat-prompt --agent-id codex
    """
    with ctx.read() as tx:
        step = tx.caller(available_capability, codex_app=True).should_run("--begin-turn")
    text = prompts.HEARTBEAT.format(command=step.command) + prompts.where(wiring.loopx_word())
    return {"ok": True, "text": text.strip()}


def _is_agent_set(ctx: Context, run_arguments: Sequence[str]) -> bool:
    from loopx.hosts.driver.approval import ProjectSettings

    sources = run_settings.resolve({}, ProjectSettings(ctx).text()).sources
    in_a_file = any(sources.get(name, "environment") != "environment" for name in run_settings.AGENT_CHOICES)
    return in_a_file or any(word.startswith(("--acp", "--host", "--agent-cmd")) for word in run_arguments)


def _checkout(ctx: Context) -> str:
    return discovery.worktree(ctx.cwd) or ctx.holding_project or ctx.cwd


def _state_outside_checkout(ctx: Context) -> str | None:
    has_state = ctx.named_directory or ctx.holding_project
    directory = ctx.directory if has_state else discovery.for_new_state(ctx.cwd)
    return None if ctx.store_url or discovery.is_within(directory, _checkout(ctx)) else directory


def _rewire(ctx: Context, host: HookedName, line: str | None) -> list[str]:
    """Make loopx's hooks be `line`, or remove them. Returns the files that change."""
    ctx.require_owner("change a host's hooks")
    root = _checkout(ctx)
    writes = _settings_writes(root, host, line) | _skill_writes(root, host, is_wanted=bool(line))
    hooks = catalog.hooks(host)
    placeholder = os.path.join(root, os.path.dirname(hooks.settings), KEEPS_FOLDER)
    if line and (folder := wiring.missing_folder(root, hooks)):
        writes[os.path.join(folder, KEEPS_FOLDER)] = ""
    elif not line and os.path.exists(placeholder):
        writes[placeholder] = None
    if not ctx.dry_run:
        for target, content in writes.items():
            with disk.typed_errors(target):
                if content is None:
                    _remove(target, root)
                else:
                    _write(os.path.realpath(target), content)
    return list(writes)


def _settings_writes(root: str, host: HookedName, line: str | None) -> Writes:
    hooks = catalog.hooks(host)
    path = os.path.join(wiring.hooks_root(root, hooks), hooks.settings)
    before = wiring.read_settings(path)
    after = _merged(before, host, line, path)
    if after == before:
        return {}
    indent = re.search(r'^[ \t]+(?=")', _text_of(path) or "", re.MULTILINE)
    text = json.dumps(after, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"
    return {path: text if after or os.path.islink(path) else None}


def _skill_writes(root: str, host: HookedName, *, is_wanted: bool) -> Writes:
    hooks = catalog.hooks(host)
    path = os.path.join(root, hooks.skill)
    existing = _text_of(path)
    wanted = prompts.SKILL + prompts.where(wiring.loopx_word()) if is_wanted else None
    writes: Writes = {}
    if (existing is None or OUR_MARK in existing) and existing != wanted:
        writes[path] = wanted
    for former in (os.path.join(root, name) for name in hooks.former_skills):
        if OUR_MARK in (_text_of(former) or ""):
            writes[former] = None
    return writes


def _text_of(path: str) -> str | None:
    if not os.path.exists(path):
        return None
    with disk.typed_errors(path), open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def _merged(settings: dict[str, Any], host: HookedName, line: str | None, path: str) -> dict[str, Any]:
    described, hooks = catalog.hooks(host), dict(settings.get("hooks", {}))
    timeout = HOOK_SECONDS * described.timeout_units_per_second
    ours = {"hooks": [{"type": "command", "command": line, "timeout": timeout}]}
    for event in described.events:
        groups = hooks.get(event, [])
        if not isinstance(groups, list):
            raise LoopxError("invalid_file", f"hooks.{event} in {path} is not a list", "Correct it first.")
        if line and ours in groups:
            continue  # it stays where it is, since Codex ties its review of a hook to the position
        kept = []
        for group in groups:
            others = [hook for hook in wiring.hooks_in(group) if not wiring.our_words(hook, host)]
            if others == wiring.hooks_in(group):
                kept.append(group)
            elif others:
                kept.append({**group, "hooks": others})
        if line or kept:
            hooks[event] = [*kept, ours] if line else kept
        elif groups:
            del hooks[event]
    if hooks == settings.get("hooks", {}):
        return settings
    if hooks:
        return {**settings, "hooks": hooks}
    return {key: value for key, value in settings.items() if key != "hooks"}


def _write(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    mode = os.stat(path).st_mode & 0o777 if os.path.exists(path) else 0o666
    disk.replace(path, [text.encode(errors="backslashreplace")], mode)


def _remove(path: str, root: str) -> None:
    os.remove(path)
    with suppress(OSError):  # only as far up as the folders are empty
        while len(path := os.path.dirname(path)) > len(root):
            os.rmdir(path)


def _schedule(ctx: Context, target: str, arguments: list[str]) -> str:
    goal, folders = ctx.peek(), filter(os.path.isdir, os.get_exec_path())
    options = ["--goal-id", goal.goal_id]
    if ctx.named_agent:
        options += ["--agent-id", ctx.named_agent]
    if not ctx.store_url:
        options += ["--state-dir", ctx.directory]
    root, search_path = map(shlex.quote, (ctx.work_root(goal), os.pathsep.join(dict.fromkeys(folders))))
    words = [wiring.loopx_program(), "run", "--once", *options, *arguments]
    homes = [name for host in get_args(catalog.HostName) for name in catalog.load(host).home_variables]
    moved = [
        f"{name}={shlex.quote(value)} " for name in homes if (value := system_settings.foreign_variable(name))
    ]
    job = f"cd {root} && {''.join(moved)}PATH={search_path} {shlex.join(words)}"
    if not job.isprintable():
        raise usage(
            f"a {target} entry cannot hold a line break or control character", "Put the command in a script."
        )
    secrets = "# No secret is copied here: add LOOPX_STORE, LOOPX_NOTIFY_URL or API keys if it needs them."
    if target == "cron":
        log = os.devnull if ctx.store_url else os.path.join(ctx.directory, f"cron-{goal.goal_id}.log")
        # Cron reads % as a line break, and crons differ on what a backslash escapes: here, never anything.
        job = f"{job} >{shlex.quote(log)} 2>&1".replace("\\", "\\''").replace("%", "\\%")
        if len(job.encode()) > LONGEST_CRON_COMMAND:
            raise usage("the entry is too long for cron", "Shorten PATH, or put the command in a script.")
        return f"# Add this line with `crontab -e`.\n{secrets}\n*/3 * * * * {job}"
    job = job.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("$", "$$")
    unit = f"loopx-{goal.goal_id}"
    return f"""\
# Save as ~/.config/systemd/user/{unit}.service
{secrets}
[Unit]
Description=loopx goal {goal.goal_id}

[Service]
Type=oneshot
ExecStart=/bin/sh -c "{job}"

# Save as ~/.config/systemd/user/{unit}.timer, then: systemctl --user enable --now {unit}.timer
# So that it also runs while you are logged out: loginctl enable-linger
[Timer]
OnActiveSec=0
OnUnitInactiveSec=3min

[Install]
WantedBy=timers.target"""
