"""Markdown as block tokens, and the signs that a file is half saved or broken."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, blockquote, fence
from markdown_it.token import Token

from loopx.backlog.report import invalid
from loopx.errors import LoopxError

FRONT_MATTER = re.compile(r"\s*+(---|\+\+\+)[ \t]*\n(?=[\w#\"]).*?\n(?:\1|\.\.\.)[ \t]*$", re.S | re.M)
_FRONT_MATTER_START = re.compile(r"\s*+(?:---|\+\+\+)[ \t]*\n[\w-]++[ \t]*[:=]")
_CONFLICT = re.compile(r"(?:<{7}|>{7}) ")
_MAX_DEPTH = 32


def parse(text: str) -> list[Token]:
    """The tokens after any front matter, with the lines that they have in `text`."""
    lines = text.split("\n")
    if front := FRONT_MATTER.match(text):
        text = "\n" * front[0].count("\n") + text[front.end() :]
    elif _FRONT_MATTER_START.match(text):
        raise _unclosed("front matter", 1)
    # Pasted lists often have no-break spaces around the bullet, where Markdown wants plain ones.
    text = re.sub(r"(?m)^[ \t\xa0>]*+(?:[-*+]|[0-9]+[.)])[ \xa0]", lambda m: m[0].replace("\xa0", " "), text)
    text = re.sub(r"(?m)^([ \t]*+)[•・●](?![ \t]*\[)", r"\1- ", text)
    parser = MarkdownIt("commonmark", {"maxNesting": 2 * _MAX_DEPTH + 2})
    parser.block.ruler.at("blockquote", _quote, {"alt": ["paragraph", "blockquote", "list"]})
    parser.block.ruler.at("fence", _fence, {"alt": ["paragraph", "blockquote", "list"]})
    # Without these rules an indented list is still a list, and `- [x]: y` is no link definition.
    tokens = parser.disable(["code", "reference", "inline", "text_join"]).parse(text.rstrip() + "\n")
    _refuse_broken(tokens, lines, last_line=text.rstrip().count("\n") + 1)
    return tokens


def span(token: Token) -> range:
    """A token's lines, counted from 1."""
    start, end = token.map or (0, 0)
    return range(start + 1, end + 1)


def _quote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The library's rule, shown one line past the quote. Otherwise each quote scans all later ones."""
    line = start
    while not silent and line < end and state.src.startswith(">", state.bMarks[line] + state.tShift[line]):
        line += 1
    return blockquote(state, start, min(line + 1, end), silent)


def _fence(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The library's rule, but a fence that names a language opens an inner block, as its author means."""
    is_fence = fence(state, start, end, silent)
    if silent or not is_fence or state.env.get("is_unbalanced"):
        return is_fence
    token, depth = state.tokens[-1], 1
    for line in range(start + 1, end):
        text = state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]].strip()
        if text and state.sCount[line] < state.blkIndent:
            break
        if text.startswith(token.markup):
            depth += 1 if text.strip(token.markup) else -1
        if depth == 0:
            state.line, token.map = line + 1, [start, line + 1]
            token.content = state.getLines(start + 1, line, state.sCount[start], True)
            return True
    state.env["is_unbalanced"] = True  # so that no later fence searches the rest of the file again
    return True


def _refuse_broken(tokens: list[Token], lines: list[str], last_line: int) -> None:
    code: set[int] = set()
    for token in tokens:
        # Past its own limit the parser skips the rest without a word.
        if token.level >= 2 * _MAX_DEPTH and token.type in ("list_item_open", "blockquote_open"):
            raise invalid(
                f"line {span(token).start} is nested more than {_MAX_DEPTH} deep", "Flatten the list."
            )
        if token.type == "fence":
            code.update(span(token))
            is_closed = token.content.count("\n") == len(span(token)) - 2
            if not is_closed and last_line in span(token):
                raise _unclosed("code fence", span(token).start)
        if token.type in ("html_block", "inline") and last_line in span(token):
            text = re.sub(r"\\.|`[^`]*`", "", token.content)
            if text.rfind("<!--") > text.rfind("-->"):
                raise _unclosed("comment", span(token).start)
    for number, line in enumerate(lines, 1):
        if number not in code and _CONFLICT.match(line):
            raise invalid(f"line {number} is a merge conflict marker", "Finish the merge.")


def _unclosed(what: str, line: int) -> LoopxError:
    return invalid(f"the {what} on line {line} is never closed", "Close it, or save the whole file again.")
