"""WebShop: find and buy the product that an instruction describes."""

from arlenvs.envs.webshop.env import WebshopEnv

__all__ = ["WebshopEnv"]
