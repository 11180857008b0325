"""When to poll: often after something was said, seldom in a quiet chat, and within a monthly quota.

A metered service is paid from a credit that grows by one call every five minutes, up to 500. So any
31 days hold at most 500 + 8,928 = 9,428 calls, of the 10,000 that Lark's free plan allows.
"""

from dataclasses import dataclass

from loopx.channels.chat import ChatError
from loopx.channels.chat_settings import Traits
from loopx.control_plane.model.values import HOUR, iso

SHORTEST_PAUSE = 2
LONGEST_HOLD = HOUR
SECONDS_PER_CALL, MOST_CREDIT = 300, 500
# Credit in reserve: no poll may use the last 50 calls, and a poll that is not yet due not the last 250.
KEPT_FOR_POSTS, KEPT_FOR_DUE_POLLS = 50, 250


@dataclass
class Pace:
    polled_at: float = 0
    active_at: float = 0  # when something was last said
    held_until: float = 0  # by the service's rate limit
    is_unanswered: bool = False  # the latest call failed, or was cut off
    credit: float = MOST_CREDIT
    credited_at: float = 0

    def credit_at(self, now: float) -> float:
        return min(MOST_CREDIT, self.credit + max(0, now - self.credited_at) / SECONDS_PER_CALL)

    def is_held(self, now: float) -> bool:
        return now < self.held_until <= now + LONGEST_HOLD  # any later, and the clock has been set back

    def may_poll(self, traits: Traits, now: float, *, at_once: bool) -> bool:
        credit = self.credit_at(now)
        if at_once and credit > KEPT_FOR_DUE_POLLS:
            return True
        quiet = self.polled_at - self.active_at
        pause = min(traits.longest_pause, max(SHORTEST_PAUSE, quiet / 2))
        is_due = not self.polled_at <= now < self.polled_at + pause
        return is_due and credit > KEPT_FOR_POSTS and not self.is_held(now)

    def charge(self, traits: Traits, now: float) -> None:
        """Account for a call that is about to be made, or refuse it."""
        if self.is_held(now):
            raise ChatError(f"{traits.title} takes no calls until {iso(self.held_until)}", "Sync again then.")
        if traits.is_metered:
            if self.credit_at(now) < 1:
                message = f"another call now could overrun {traits.title}'s monthly quota"
                raise ChatError(message, "Sync again in five minutes.")
            self.credit, self.credited_at = self.credit_at(now) - 1, now
        self.is_unanswered = True

    def hold(self, now: float, seconds: float) -> None:
        self.held_until = now + min(seconds, LONGEST_HOLD)
