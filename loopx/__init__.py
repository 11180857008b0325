"""loopx: a control plane for long-running agents. The Python API is `loopx.commands`."""

__version__ = "0.2.0"
