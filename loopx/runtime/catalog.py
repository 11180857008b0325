"""Every command's name, and where its function is. Nothing is imported until it is asked for."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

GROUPS = {
    "goal": "Create goals, set their budgets, and pause or close them.",
    "todo": "Plan the work.",
    "plan": "Read a plan file, and follow it.",
    "lesson": "Keep facts that every later turn is told.",
    "quota": "Ask whether to run, and look after the budget.",
    "task-lease": "Hold a todo without opening a turn.",
    "gate": "Ask the owner, and answer.",
    "monitor": "Wait for something outside.",
    "inbox": "Steer a running goal.",
    "chat": "Steer and answer from Lark, Telegram or Slack.",
    "scheduler": "Tell loopx what the host's scheduler did.",
    "episode": "Record what was tried.",
    "settings": "See what `run` goes by.",
    "memory": "Record what helped, across episodes.",
}


def _group(group: str, module: str, *functions: str) -> dict[str, tuple[str, str]]:
    return {f"{group} {name.rstrip('_')}".replace("_", "-").strip(): (module, name) for name in functions}


COMMANDS = {
    **_group("", "commands.goal", "init"),
    **_group(
        "goal",
        "commands.goal",
        "create",
        "set_",
        "list_",
        "show",
        "pause",
        "resume",
        "close",
        "reopen",
        "move",
    ),
    **_group("todo", "commands.todo", "add", "list_", "show", "update", "complete", "cancel", "reopen"),
    **_group("todo", "commands.backlog", "import_"),
    **_group("plan", "commands.plan", "show", "sync"),
    **_group("plan", "hosts.drafting", "draft"),
    **_group("lesson", "commands.lesson", "add", "list_", "remove"),
    **_group("quota", "commands.quota", "should_run", "status", "plan", "void", "cooldown"),
    **_group("quota", "commands.settlement", "spend"),
    **_group("", "commands.settlement", "settle", "refresh_state"),
    **_group("task-lease", "commands.task_lease", "acquire", "renew", "release", "transfer"),
    **_group("gate", "commands.gate", "ask", "answer", "list_"),
    **_group("monitor", "commands.monitor", "add", "poll", "list_", "remove"),
    **_group("inbox", "commands.inbox", "send", "list_"),
    **_group("chat", "commands.chat", "sync"),
    **_group("", "commands.owner", "notify", "status", "report"),
    **_group("scheduler", "commands.scheduler", "ack", "fail"),
    **_group("", "commands.scheduler", "bind_agent_thread"),
    **_group("episode", "commands.episode", "note", "progress", "set_", "show", "choose"),
    **_group("memory", "commands.memory", "record", "scores", "forget"),
    **_group("", "commands.journal", "log", "history", "evidence"),
    **_group("", "commands.audit", "explain", "replay"),
    **_group("", "commands.health", "doctor"),
    **_group("", "commands.transfer", "export", "restore"),
    **_group("", "commands.reference", "schema"),
    **_group("", "hosts.driver", "run"),
    **_group("", "hosts.branch_commands", "diff", "revert"),
    **_group("settings", "hosts.settings_commands", "show", "accept"),
    **_group("", "commands.check", "check"),
    **_group("", "hosts.hooks", "hook"),
    **_group("", "hosts.installers", "install", "uninstall", "heartbeat_prompt"),
    **_group("", "hosts.mcp_server", "mcp"),
    **_group("", "hosts.demo", "demo"),
}


def load(name: str) -> Callable[..., Any]:
    module, attribute = COMMANDS[name]
    function: Callable[..., Any] = getattr(import_module(f"loopx.{module}"), attribute)
    return function
