"""A user's file of tools. Run as a program, it is an MCP server with state."""

import os
import sys
import time
from typing import Literal


def convert(amount: float, currency: Literal["EUR", "GBP"] = "EUR") -> float:
    """Convert US dollars to another currency.

    Args:
        amount: In dollars.
    """
    return amount * {"EUR": 0.9, "GBP": 0.75}[currency]


class Cart:
    def __init__(self):
        self.items = {}

    def add(self, item: str, count: int = 1) -> dict:
        """Put an item into the cart."""
        self.items[item] = self.items.get(item, 0) + count
        return self.items


def has_two_pears(answer, row, tools):
    return tools["Cart"].items == {"pear": 2}


def serve():
    from mcp.server.mcpserver import MCPServer
    from mcp.types import ToolAnnotations

    server = MCPServer("counter")
    counted = []

    @server.tool()
    def count() -> int:
        """Count one more."""
        counted.append(1)
        return len(counted)

    @server.tool(name="the.count." + "x" * 70, annotations=ToolAnnotations(read_only_hint=True))
    def look() -> int:
        """Give the count."""
        return len(counted)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def misbehave(how: Literal["hang", "die", "flood", "raise"]) -> str:
        """Fail in one way."""
        if how == "hang":
            time.sleep(600)
        if how == "die":
            print("out of memory", file=sys.stderr, flush=True)
            os._exit(1)
        if how == "flood":
            print("log" * 1_000_000, file=sys.stderr)
            return "x" * 1_000_000
        raise ValueError

    if sys.argv[1:2] == ["--port"]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()


if __name__ == "__main__":
    serve()
