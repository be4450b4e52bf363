"""One episode, in the form that the page shows."""

from arlenvs.core.errors import DataError
from arlenvs.core.tags import split_reasoning
from arlenvs.rewards.base import with_parts
from arlenvs.rollout.episode import Episode
from arlenvs.viewer.folders import Root
from arlenvs.viewer.index import Index, Json, Row
from arlenvs.viewer.pictures import drawn_pictures, stored_picture
from arlenvs.viewer.tail import MALFORMED


def describe(root: Root, index: Index, row: Row) -> Json:
    try:
        return _described(root, index, row)
    except MALFORMED:
        raise DataError(f"The turns of task {row.task!r}, sample {row.sample}, are damaged.") from None


def _described(root: Root, index: Index, row: Row) -> Json:
    episode = Episode.from_json(row.record())
    shown, parts = episode.to_json(), index.parts(row)
    roles = {name: reward.role for name, reward in index.manifest.rewards.items()}
    is_scored = all(parts[name] is not None for name, role in roles.items() if role != "turn")
    pictures = drawn_pictures(index, episode)
    for number, turn in enumerate(shown["turns"]):
        reasoning, answer = split_reasoning(turn["reply"]["text"])
        turn["reasoning"] = "\n".join(filter(None, (turn["reply"].get("reasoning"), reasoning)))
        turn["answer"] = answer.strip()
        turn["parts"] = turn["parts"] | {name: values and values[number] for name, values in parts.items()}
        sent = _inline_pictures(root, index, turn["messages"])
        turn["picture"] = pictures[number] if number < len(pictures) else sent
    return shown | {
        "row": row.to_json(),
        "picture": pictures[-1] if len(pictures) > row.turns else None,
        "return": with_parts(episode, roles, parts).total if is_scored else None,
        "rewards": [
            {"name": name, "role": roles[name], "total": None if values is None else sum(values)}
            for name, values in parts.items()
        ],
    }


def _inline_pictures(root: Root, index: Index, messages: list[Json]) -> str | None:
    """Gives the last picture, which is the newest."""
    picture = None
    for content in (message["content"] for message in messages):
        for part in content if isinstance(content, list) else ():
            if "image_url" in part:
                picture = part["picture"] = stored_picture(root, index, part["image_url"]["url"])
                part["image_url"] = {"url": "" if picture else part["image_url"]["url"]}
    return picture
