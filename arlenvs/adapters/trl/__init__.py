"""Both hooks of TRL's `GRPOTrainer`."""

from arlenvs.adapters.trl.replies import ReplyHooks
from arlenvs.adapters.trl.tools import ToolHooks

__all__ = ["ReplyHooks", "ToolHooks"]
