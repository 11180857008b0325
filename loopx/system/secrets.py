"""The one place that knows what a secret looks like. Text is masked before loopx keeps or sends it."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache

SHORTEST_SECRET = 8
SECRET_WORDS = (
    "KEY",
    "KEYS",
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
)
SECRET_SHORT_WORDS = {"PASS", "PWD", "PAT", "AUTH", "DSN", "COOKIE", "WEBHOOK"}
# These name or describe a secret and are none, as in TOKEN_FILE or AUTH_METHOD.
HARMLESS_ENDINGS = {"FILE", "PATH", "DIR", "ID", "NAME", "TYPE", "METHOD", "MODE", "PREFIX", "USER", "HOST"}
# loopx's own secrets, each with a pattern for the parts that are secret by themselves.
OUR_SECRETS = {
    "LOOPX_STORE": r"(?:://[^:/@]*:|[?&]password=)([^@&]+)",
    "LOOPX_NOTIFY_URL": r"(\w+://\S*[^\s,])",
}
HIDDEN = "***"

# By the text that each form must contain, so that ordinary text never pays for compiling a pattern.
# A pattern's first group stays, and the rest of its match is hidden.
TOKEN_FORMS = {
    "sk-": r"(\bsk-)(?=[\w-]{0,200}\d)[\w-]{20,}",
    "k_live_": r"(\b[sr]k_live_)\w{16,}",
    "github_pat_": r"(\bgithub_pat_)\w{20,}",
    **{prefix: rf"(\b{prefix})\w{{20,}}" for prefix in ("ghp_", "gho_", "ghu_", "ghs_", "ghr_")},
    "glpat-": r"(\bglpat-)[\w-]{20,}",
    "xox": r"(\bxox[a-z]-)[\w-]{10,}",
    "AKIA": r"(\bAKIA)[0-9A-Z]{16}\b",
    "ASIA": r"(\bASIA)[0-9A-Z]{16}\b",
    "AIza": r"(\bAIza)[\w-]{30,}",
    "ya29.": r"(\bya29\.)[\w.-]{20,}",
    "npm_": r"(\bnpm_)[A-Za-z0-9]{36}\b",
    "pypi-": r"(\bpypi-)AgE[\w-]{40,}",
    "hf_": r"(\bhf_)[A-Za-z0-9]{30,}",
    "eyJ": r"(?<![\w-])(eyJ)[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*",
    ":AA": r"(\d{8}:)AA[\w-]{30,}",  # a Telegram bot
    "hooks.slack.com": r"(hooks\.slack\.com/services/)[\w/]+",
    "earer ": r"(\b[Bb]earer )(?=[\w.~+/=-]{0,200}\d)[\w.~+/=-]{20,}",
    "://": r"(://[^\s/:@]{0,200}:)[^\s/@]{1,500}(?=@)",
    "PRIVATE KEY-----": r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----)(?:[\w+/=:,\s\\]|-(?!-))*",
}

_remembered: dict[str, str] = {}


def remember(name: str, value: str) -> None:
    """Mask a secret that does not come from the environment, such as one in a settings file."""
    _remembered[name] = value


@lru_cache(maxsize=4096)  # every text is masked, and each time the same names are asked about
def _names_a_secret(name: str) -> bool:
    words = name.upper().split("_")
    looks_secret = any(word.endswith(SECRET_WORDS) or word in SECRET_SHORT_WORDS for word in words)
    return looks_secret and words[-1] not in HARMLESS_ENDINGS and name != "PWD"


def _is_path(value: str) -> bool:
    top_folder = os.sep.join(value.split(os.sep)[:2])
    return value.startswith(("~/", "./", "../")) or (os.path.isabs(value) and os.path.isdir(top_folder))


def known_secrets(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The secret values that this process can see, by name."""
    found = {name: environment[name].strip() for name in environment if _names_a_secret(name)}
    for name, pattern in OUR_SECRETS.items():
        if value := environment.get(name):
            found[name] = value
            for number, part in enumerate(re.findall(pattern, value), 1):
                found[f"{name}_PART_{number}"] = part
    long_enough = {name: value for name, value in found.items() if len(value) >= SHORTEST_SECRET}
    return {name: value for name, value in long_enough.items() if not _is_path(value)} | _remembered


def mask(text: str, secrets: Mapping[str, str] | None = None) -> str:
    """`text` with each known value replaced by `$NAME`, and each token of a known form by `***`.

    A caller that masks many texts passes `known_secrets()`, to read the environment only once.
    """
    known = known_secrets() if secrets is None else secrets
    for name in sorted(known, key=lambda name: -len(known[name])):  # one secret may hold another
        text = text.replace(known[name], f"${name}")
    for sign, pattern in TOKEN_FORMS.items():
        if sign in text:
            text = re.sub(pattern, rf"\1{HIDDEN}", text)
    return text
