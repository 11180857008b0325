"""One step of an agent: a decider proposes, a validator may turn it down, and a rule answers."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from loopx.episode.episode import EpisodeView
from loopx.episode.plain import key_text, plain

Question = dict[str, Any]  # name, task, options, context, rule, repeat_limit, episode
Decider = Callable[[Question], object]
Validator = Callable[[str, Question, EpisodeView], bool]
MISMATCHES_SHOWN = 10


def judge(
    question: Question, proposal: str | None, episode: EpisodeView, check: Validator | None = None
) -> dict[str, Any]:
    """Who chose which option, and what each producer said. A proposal of None is an escalation."""
    options, rule = question["options"], question["rule"]
    if not options:
        raise ValueError("there are no options to choose from")
    if rule is not None and rule not in options:
        raise ValueError(f"the rule's answer {rule!r} is not one of the options")
    if len(options) == 1:
        return {"who": "only", "option": next(iter(options)), "tried": []}
    rejected = None
    if proposal is None:
        rejected = "escalated"
    elif proposal not in options:
        rejected = "not_an_option"
    elif episode.repeated("act", key_text(options[proposal]), question["repeat_limit"]):
        rejected = "repeated"
    elif check and not check(proposal, question, episode):
        rejected = "check"
    tried = [{"producer": "model", "option": proposal, "rejected": rejected}]
    if rejected is None:
        return {"who": "model", "option": proposal, "tried": tried}
    if rule is None:
        return {"who": "abstain", "option": None, "tried": tried}
    tried.append({"producer": "rule", "option": rule, "rejected": None})
    return {"who": "rule", "option": rule, "tried": tried}


class Chooser:
    """Chooses from a closed list of actions, with the episode in the input.

    `model` is any callable from the question to an option, or to (option, confidence). It escalates
    by returning None or a confidence under `min_confidence`. Decisions are appended to `storage`
    as plain JSON data.
    """

    def __init__(
        self,
        model: Decider | None,
        storage: list[dict[str, Any]] | None = None,
        min_confidence: float = 0.5,
        check: Validator | None = None,
        repeat_limit: int = 1,
    ) -> None:
        self.model = model
        self.storage = [] if storage is None else storage
        self.min_confidence = min_confidence
        self.check = check
        self.repeat_limit = repeat_limit

    def choose(
        self,
        name: str,
        task: str,
        options: Mapping[str, Any] | Iterable[str],
        context: object = "",
        rule: str | None = None,
        episode: EpisodeView | Mapping[str, Any] | None = None,
    ) -> tuple[Any, str, dict[str, Any]]:
        """Returns (action, who, info). `who` is model, rule, only or abstain, where the action is None."""
        actions = dict(options) if isinstance(options, Mapping) else {option: option for option in options}
        if isinstance(options, str) or not all(isinstance(option, str) for option in actions):
            raise ValueError("options are strings, in a list or as the keys of a mapping")
        episode = EpisodeView(episode)  # frozen, so that the check sees now what it will see in a replay
        question = {
            "name": name,
            "task": task,
            "options": plain(actions),
            "context": plain(context),
            "rule": rule,
            "repeat_limit": self.repeat_limit,
            "episode": episode.snapshot(),
        }
        proposal = self._propose(question) if len(actions) > 1 and rule in (None, *actions) else None
        info = judge(question, proposal, episode, self.check)
        if info["who"] != "only":
            self.storage.append({"question": question, "proposal": proposal, "result": plain(info)})
        return actions.get(info["option"]), info["who"], info

    def replay(self) -> tuple[int, int, list[dict[str, Any]]]:
        """Judge every stored proposal again: (replayed, total, the first mismatches)."""
        mismatches = []
        for index, stored in enumerate(self.storage):
            question = stored["question"]
            result = judge(question, stored["proposal"], EpisodeView(question["episode"]), self.check)
            if result != stored["result"]:
                mismatches.append({"index": index, "recorded": stored["result"], "replayed": result})
        return len(self.storage) - len(mismatches), len(self.storage), mismatches[:MISMATCHES_SHOWN]

    def _propose(self, question: Question) -> str | None:
        from copy import deepcopy  # here, because every command imports this package

        answer = self.model(deepcopy(question)) if self.model else None
        option, confidence = answer if isinstance(answer, tuple) else (answer, 1)
        return str(option) if option is not None and confidence >= self.min_confidence else None
