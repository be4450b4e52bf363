"""Questions and tasks over any functions, classes and MCP servers."""

from arlenvs.envs.tools.env import ToolsEnv

__all__ = ["ToolsEnv"]
