"""Small events in each program's shape."""

import json
import shlex


def echo(event):
    return f"printf '%s\\n' {shlex.quote(json.dumps(event))}"


def claude_message(name, tokens, *content, **usage):
    message = {"id": name, "model": "claude-opus-5-6", "content": content}
    return {"type": "assistant", "message": {**message, "usage": {"input_tokens": tokens, **usage}}}


def claude_result(tokens=0, cost=0, **fields):
    totals = {"modelUsage": {"any": {"inputTokens": tokens}}, "usage": {}, "total_cost_usd": cost}
    return {"type": "result", "subtype": "success", **totals, **fields}


def claude_failure(text, **fields):
    return claude_result(is_error=True, result=text, **fields)


def claude_call(name, line, output, failed=False):
    use = {"type": "tool_use", "id": name, "name": "Bash", "input": {"command": line, "description": name}}
    result = {"type": "tool_result", "tool_use_id": name, "content": output, "is_error": failed}
    return [claude_message(name, 10, use), {"type": "user", "message": {"content": [result]}}]


def codex_item(kind, **fields):
    return {"type": "item.completed", "item": {"id": "item_1", "type": kind, **fields}}


def codex_failure(text):
    return {"type": "turn.failed", "error": {"message": text}}


def codex_call(name, line, output, failed=False):
    wrapped, status = shlex.join(["/bin/bash", "-lc", line]), "failed" if failed else "completed"
    return [codex_item("command_execution", command=wrapped, aggregated_output=output, status=status)]


def gemini_result(models=None, **fields):
    return {"type": "result", "status": "success", "stats": {"models": models or {}}, **fields}


def gemini_failure(text):
    return gemini_result(status="error", error={"type": "Error", "message": text})


def gemini_call(name, line, output, failed=False):
    return [
        {
            "type": "tool_use",
            "tool_id": name,
            "tool_name": "run_shell_command",
            "parameters": {"command": line},
        },
        {
            "type": "tool_result",
            "tool_id": name,
            "status": "error" if failed else "success",
            "output": output,
        },
    ]


def opencode_step(name, cost):
    tokens = {"input": 600, "output": 40, "reasoning": 10, "cache": {"read": 400, "write": 0}}
    return {
        "type": "step_finish",
        "sessionID": "ses_1",
        "part": {"messageID": name, "tokens": tokens, "cost": cost},
    }


def opencode_failure(text, **details):
    return {"type": "error", "error": {"name": "APIError", "data": {"message": text, **details}}}


def opencode_call(name, line, output, failed=False):
    state = {"status": "completed", "input": {"command": line}, "output": output}
    return [
        {"type": "tool_use", "part": {"tool": "bash", "state": state | {"metadata": {"exit": int(failed)}}}}
    ]


def acp_update(kind, /, **fields):
    return {"method": "session/update", "params": {"update": {"sessionUpdate": kind, **fields}}}


def acp_words(text):
    return acp_update("agent_message_chunk", content={"type": "text", "text": text})


def acp_permission(line=None, **call):
    call = {"toolCallId": "asked", "kind": "execute", "title": line, **call}
    options = [{"optionId": "no", "kind": "reject_once"}, {"optionId": "yes", "kind": "allow_once"}]
    return {"id": 0, "method": "session/request_permission", "params": {"toolCall": call, "options": options}}


def acp_end(tokens=None, reason="end_turn"):
    return {"id": 4, "result": {"stopReason": reason, "usage": tokens and {"totalTokens": tokens}}}


def acp_failure(code, text, request=4):
    return {"id": request, "error": {"code": code, "message": text}}


def acp_call(name, line, output, failed=False):
    content = [{"type": "content", "content": {"type": "text", "text": output}}]
    ending = {"status": "completed", "content": content, "rawOutput": {"metadata": {"exit": int(failed)}}}
    return [
        acp_update("tool_call", toolCallId=name, kind="execute", status="pending"),
        acp_update("tool_call_update", toolCallId=name, rawInput={"command": line}),
        acp_update("tool_call_update", toolCallId=name, **ending),
    ]


CALLS = {
    "claude": claude_call,
    "codex": codex_call,
    "gemini": gemini_call,
    "opencode": opencode_call,
    "acp": acp_call,
}
