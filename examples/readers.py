import json
import re

from arlenvs import Message, Reply, ToolCall


def calls(name: str, *titles: str) -> Reply:
    return Reply(tool_calls=tuple(ToolCall(title, name, json.dumps({"title": title})) for title in titles))


def hasty(messages: list[Message]) -> Reply | str:
    """Borrows the first book that is named."""
    first, _ = re.findall(r"shorter of (\w+) and (\w+)", messages[0]["content"])[0]
    return calls("borrow", first) if len(messages) == 1 else "Done."


def careful(messages: list[Message]) -> Reply | str:
    """Looks both books up, and then borrows the shorter."""
    titles = re.findall(r"shorter of (\w+) and (\w+)", messages[0]["content"])[0]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if not results:
        return calls("pages", *titles)
    if len(results) == 2:
        return calls("borrow", titles[int(results[1]) < int(results[0])])
    return "Done."
