"""What was tried, what did not help and what worked before. Usable alone, with no goal."""

from loopx.episode.alarms import Signal
from loopx.episode.chooser import Chooser
from loopx.episode.episode import Episode, EpisodeView
from loopx.episode.long_memory import LongMemory

__all__ = ["Chooser", "Episode", "EpisodeView", "LongMemory", "Signal"]
