"""Delivery to the owner. The URL is a secret: it is never stored, logged or put in an error."""

import os

from loopx.errors import LoopxError, needs_extra


def configured_url() -> str | None:
    if url := os.environ.get("LOOPX_NOTIFY_URL"):
        return url
    from platformdirs import user_config_dir

    path = os.path.join(user_config_dir("loopx", appauthor=False), "config.toml")
    if not os.path.exists(path):
        return None
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            settings = tomllib.loads(file.read())
    except (OSError, ValueError):
        settings = {"unreadable": True}
    url = settings.pop("notify_url", None)
    if settings or not isinstance(url, str | None):
        raise LoopxError(
            "invalid_file",
            f"{path} is not UTF-8 TOML with only notify_url in it",
            'Write: notify_url = "ntfy://topic"',
        )
    return url


def deliver(url: str, title: str, body: str) -> None:
    import logging

    with needs_extra("notify"):
        import apprise

    logging.getLogger("apprise").disabled = True  # its messages quote the URL
    channels = apprise.Apprise()
    if not channels.add(url):
        raise LoopxError(
            "delivery_failed",
            "the notification URL is not one that apprise knows",
            "Correct LOOPX_NOTIFY_URL.",
        )
    if not channels.notify(body, title, body_format=apprise.NotifyFormat.TEXT):
        raise LoopxError(
            "delivery_failed",
            "the notification was not delivered",
            "Check the URL and the network. The next `loopx notify` tries again.",
        )
