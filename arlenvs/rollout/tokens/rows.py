"""From an episode to the token sequences that a trainer learns from."""

from typing import NamedTuple

from arlenvs.core.errors import OptionError
from arlenvs.rollout.episode import Episode
from arlenvs.rollout.pictures import urls_in
from arlenvs.rollout.tokens.sampler import Ids


class TokenRow(NamedTuple):
    """The first four are equally long. Where `mask` is 0, the log-prob is 0 and the version -1."""

    ids: Ids
    mask: Ids  # 1 on the tokens that the policy sampled
    logprobs: tuple[float, ...]
    policy_versions: Ids
    turns: range = range(1)  # of the episode
    images: tuple[str, ...] = ()  # data URLs


def token_rows(episode: Episode, *, merge: bool = True) -> list[TokenRow]:
    """A row for each turn. Where history appends, turns are merged for as long as each prompt extends the last row."""
    rows: list[TokenRow] = []
    for number, turn in enumerate(episode.turns):
        prompt, sampled, logprobs = turn.reply.prompt_ids, turn.reply.token_ids, turn.reply.logprobs
        if prompt is None or sampled is None or logprobs is None:
            raise OptionError(f"Turn {number} of {episode.task_id} has no token ids. Play it with a TokenPolicy.")
        extends = merge and episode.appends and bool(rows) and prompt[: len(rows[-1].ids)] == rows[-1].ids
        so_far = rows.pop() if extends else TokenRow((), (), (), (), range(number, number))
        given = len(prompt) - len(so_far.ids)
        rows.append(
            TokenRow(
                prompt + sampled,
                so_far.mask + (0,) * given + (1,) * len(sampled),
                so_far.logprobs + (0.0,) * given + logprobs,
                so_far.policy_versions + (-1,) * given + (turn.reply.policy_versions or (0,) * len(sampled)),
                range(so_far.turns.start, number + 1),
                urls_in(episode.prompt(number)),
            )
        )
    return rows
