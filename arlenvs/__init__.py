"""Gymnasium environments for evaluating and training multi-turn LLM agents.

Importing the package registers the environments. Every other name loads on first use, as `__init__.pyi` lists them.
"""

import lazy_loader

from arlenvs.core.registry import register

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register("arlenvs/Sokoban-v0", "arlenvs.envs.sokoban:SokobanEnv")
register("arlenvs/ALFWorld-v0", "arlenvs.envs.alfworld:AlfworldEnv")
register("arlenvs/WebShop-v0", "arlenvs.envs.webshop:WebshopEnv")
register("arlenvs/Math-v0", "arlenvs.envs.math:MathEnv")
register("arlenvs/Search-v0", "arlenvs.envs.search:SearchEnv")
register("arlenvs/Tools-v0", "arlenvs.envs.tools:ToolsEnv")
register("arlenvs/BFCL-v0", "arlenvs.envs.bfcl:BfclEnv")
register("arlenvs/Code-v0", "arlenvs.envs.code:CodeEnv")
