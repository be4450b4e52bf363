"""What a program sees through public names stays as it was released.

Each case runs in an empty folder, and its result is compared with a record. `python tests/test_released_behaviour.py`
records the cases that have none, and never changes one that has.
"""

import asyncio
import base64
import hashlib
import io
import json
import lzma
import math
import os
import re
import shutil
import tempfile
from contextlib import chdir, closing
from functools import cache, partial
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
import user_code
from PIL import Image

import arlenvs
from arlenvs.adapters.verl_agent import make_envs
from arlenvs.rollout.tokens import ChatTokenizer, Sampled, Sampler, TokenPolicy, token_rows

from support import FIRST_ENVS, ROOT, Server, as_first_released, classic_by_default, completion, read_jsonl

RECORD = ROOT / "tests/fixtures/released-behaviour.json.xz"
TINY_MODEL = ROOT / "tests/fixtures/training-format-1/start"
UNSTABLE_KEYS = {"created", "versions", "policy_seconds", "env_seconds"}
ADDED_KEYS = {"reader", "grader", "earlier_graders", "graders", "reading", "extra", "reasoning_content"}
ADDED_KEYS |= {"opening_entropy", "ppo", "arpo", "aepo", "rlanything", "autotool"}
ADDED_KEYS |= {"was_evaluated", "services", "failures", "dead_end"}
CORRECTED = re.compile(r"SERVER/\S+ (?=answered)")  # an error no longer holds the address
PNG_URL = "data:image/png;base64,"
LOOPBACK = re.compile(r"http://127\.0\.0\.1:\d+")
EXACT = {"rel_tol": 1e-9, "abs_tol": 1e-12}  # sums may be taken in another order
TRAINED = {"rel_tol": 2e-3, "abs_tol": 2e-5}  # another processor rounds in another way

CASES = {}


def case(**variants):
    """Makes a case of a function, or one for each variant, which gives the function's keyword arguments."""

    def add(function):
        for name, arguments in (variants or {"": {}}).items():
            CASES[f"{function.__name__}-{name}".rstrip("-")] = partial(function, **arguments)
        return function

    return add


EACH_ENV = {env: {"env": env} for env in FIRST_ENVS}
ENOUGH_TURNS = {"sokoban": 8, "alfworld": 12, "webshop": 7, "math": 4, "search": 4}  # for the expert's first tasks


def plain(value):
    """As JSON, without what differs from run to run. A picture counts by its pixels, since encoders differ."""
    if isinstance(value, arlenvs.Episode):
        return plain(value.to_json(tokens=True))
    if isinstance(value, np.ndarray | np.generic):
        shown = hashlib.sha256(value.tobytes()).hexdigest()[:16] if value.ndim > 2 else value.tolist()
        return {"dtype": str(value.dtype), "shape": list(value.shape), "values": shown}
    if isinstance(value, str) and value.startswith(PNG_URL):
        return pixels(io.BytesIO(base64.b64decode(value.removeprefix(PNG_URL))))
    if isinstance(value, str) and value.startswith("images/"):
        return {"file": pixels(next(Path().rglob(value)))}
    if isinstance(value, str):
        return LOOPBACK.sub("SERVER", value)
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items() if key not in UNSTABLE_KEYS}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def pixels(file):
    with Image.open(file) as picture:
        return plain(np.array(picture))


def differences(was, now, tolerance, where=""):
    if isinstance(was, dict) and isinstance(now, dict):
        yield from (f"{where}/{key} is gone" for key in was if key not in now)
        yield from (f"{where}/{key} is new" for key in now.keys() - was.keys() - ADDED_KEYS)
        for key in filter(now.__contains__, was):
            yield from differences(was[key], now[key], tolerance, f"{where}/{key}")
    elif isinstance(was, list) and isinstance(now, list):
        if len(was) != len(now):
            yield f"{where} had {len(was)} items and has {len(now)}"
        for index, pair in enumerate(zip(was, now, strict=False)):
            yield from differences(*pair, tolerance, f"{where}/{index}")
    elif isinstance(was, str) and isinstance(now, str) and was != now:
        first = next(index for index in count() if was[index : index + 1] != now[index : index + 1])
        start = max(first - 40, 0)
        yield f"{where}, from character {start}, was {was[start:]!r:.160} and is {now[start:]!r:.160}"
    elif type(was) is not type(now) or not (math.isclose(was, now, **tolerance) if type(was) is float else was == now):
        yield f"{where} was {was!r:.160} and is {now!r:.160}"


def in_order(rows):
    """Episodes end in any order."""
    keys = ("run", "env", "task_id", "sample", "turn", "name")
    return sorted(rows, key=lambda row: [row.get(key, "") for key in keys])


def files_of(run):
    """All that a run folder holds."""
    found = {"names": sorted(path.name for path in run.path.glob("[!.]*"))}
    found |= {path.name: json.loads(path.read_text()) for path in sorted(run.path.glob("*.json"))}
    return found | {path.name: in_order(read_jsonl(path)) for path in sorted(run.path.glob("*.jsonl"))}


def evaluate(env, policy, **more):
    return arlenvs.evaluate(env, policy, **{"data": "builtin", "tasks": 2, "out": "run", "progress": False} | more)


def collect(env, policy, **more):
    return arlenvs.collect(env, policy, **{"data": "builtin", "tasks": 2, "out": "run", "progress": False} | more)


def mixed_run(env, **more):
    """Wins and losses on the same tasks. One episode plays at a time, so that what reads them sees one order."""
    return collect(env, user_code.Uneven(), samples=3, options={"max_turns": ENOUGH_TURNS[env]}, concurrency=1, **more)


def pool_of(env, chat=None, **options):
    return arlenvs.task_pool(env, options={"data": "builtin", **options}, chat=chat)


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def refusal(function, *arguments, **more):
    with pytest.raises((arlenvs.OptionError, arlenvs.DataError)) as caught:
        function(*arguments, **more)
    return "OptionError" if isinstance(caught.value, arlenvs.OptionError) else "DataError"


# Environments and chats.

OTHER_OPTIONS = {
    "sokoban": {"size": 7, "boxes": 2, "search_depth": 40},
    "alfworld": {"dialect": "legacy", "lenient": True, "receptacles": 10, "distractors": 5},
    "webshop": {"world_seed": 3, "nouns": "rule", "winnable_only": True},
    "math": {"stateful": True, "max_turns": 3},
    "search": {"top_k": 2, "passage_chars": 60, "score": "f1"},
}
CHATS = {
    "no_history": {"history": 0, "show_actions": False},
    "window": {"history": 3, "think": "required"},
    "appending": {"history": "all"},
    "tools": {"actions": "tools"},
    "tools_in_a_window": {"actions": "tools", "history": 1, "think": "required"},
}
TEMPLATE = (
    "{task_description} {{literal}} {step_count} {history_length} {current_step}\n"
    "{action_history}\n{current_observation}\n{admissible_actions}"
)


@case(**EACH_ENV)
def tasks(env):
    found = {}
    for split in ("train", "validation", "test"):
        made = pool_of(env, split=split).chat.unwrapped
        ends = [made.tasks[index] for index in (0, 1, 2, 3, len(made.tasks) // 2, len(made.tasks) - 1)]
        found[split] = {
            "count": len(made.tasks),
            "fingerprint": made.fingerprint,
            "tasks": {task.id: [dict(task.tags), made.reset(options={"task": task.id})] for task in ends},
            "seeded": [made.reset(seed=seed)[1]["task_id"] for seed in (0, 1, None, None, 2**40)],
        }
    return found


@case(**EACH_ENV, **{f"{env}_with_options": {"env": env, **options} for env, options in OTHER_OPTIONS.items()})
def bare_env(env, **options):
    made = pool_of(env, render_mode="ansi", **options).chat.unwrapped
    steps = [made.reset(seed=5)]
    for command in ["" if env != "math" else "```\nx = 1\n```", *made.solve()]:
        steps.append({"distance": made.distance(), "expert": made.expert(), "step": made.step(command)})
        if "stop_reason" in made.info:
            break
    return {"steps": steps, "render": made.render(), "snapshot": made.snapshot(), "rules": made.rule_options()}


@case(**{f"{env}_{name}": {"env": env, "chat": chat} for env in FIRST_ENVS for name, chat in CHATS.items()})
def replies(env, chat):
    """Every scripted reply, with a new episode whenever one ends."""
    played = pool_of(env, chat, max_turns=6).chat
    steps = [played.reset(seed=1)]
    for reply in user_code.REPLIES:
        steps.append(played.step(reply))
        if "stop_reason" in played.unwrapped.info:
            steps.append(played.reset())
    return {"steps": steps, "tools": json.dumps(played.tools), "snapshot": played.snapshot()}


@case(**EACH_ENV)
def episode_and_pool(env):
    chat, listed = arlenvs.task_pool(env, options={"data": "builtin", "max_turns": 4})
    policy = user_code.Uneven()
    episodes = [
        asyncio.run(arlenvs.run_episode(chat, policy)),
        asyncio.run(arlenvs.run_episode(chat, policy, 3, seed=2, sample=1)),
        asyncio.run(arlenvs.run_episode(chat, policy, listed[3].id, seed=2, sample=1, step=7)),
        asyncio.run(arlenvs.run_episode(chat, policy, listed[4], step=0)),
    ]
    derived = [[episode.reward, episode.total, episode.prompt(-1)] for episode in episodes]
    return {"episodes": episodes, "derived": derived, "seeds": policy.seeds, "settings": chat.settings()}


# Runs.


@case(**EACH_ENV)
def expert(env):
    return files_of(evaluate(env, "expert", tasks=6))


@case(**EACH_ENV)
def noisy_expert(env):
    return files_of(collect(env, arlenvs.Expert(noise=0.4), seed=3, options=OTHER_OPTIONS[env]))


@case(**EACH_ENV)
def random_play(env):
    return files_of(evaluate(env, "random", samples=4, seed=1, split="validation", options={"max_turns": 5}))


@case(**EACH_ENV)
def function_policy(env):
    return files_of(evaluate(env, user_code.scripted, tasks=3, options={"max_turns": 5}))


@case(**{name: {"chat": chat} for name, chat in CHATS.items()}, template={"chat": {"template": "prompt.txt"}})
def chat_options(chat):
    write("prompt.txt", TEMPLATE)
    return files_of(evaluate(FIRST_ENVS, "expert", tasks=1, chat=chat, options={"alfworld.max_turns": 5}))


@case(window={"history": 2}, appending={"history": "all"})
def pictures(history):
    run = collect("sokoban", "expert", tasks=1, chat={"images": True, "history": history})
    return {"files": files_of(run), "read": list(run.episodes()), "sft": exported(run)}


@case(expert={"policy": "expert"}, random={"policy": "random"}, function={"policy": "user_code:scripted"})
def compact_protocol(policy):
    return files_of(evaluate("all", policy, protocol="compact"))


@case(expert={"policy": "expert"}, function={"policy": user_code.scripted})
def arlarena_protocol(policy):
    first = "First: {task_description} {current_observation} {admissible_actions}"
    write("prompts.py", f"A_TEMPLATE_NO_HIS = {first!r}\nA_TEMPLATE = {TEMPLATE!r}")
    write("search.py", "S_TEMPLATE_NO_HIS = '{task_description}'\nS_TEMPLATE = '{step_count} {memory_context}'")
    chat = {f"{env}.template": "prompts.py" for env in FIRST_ENVS[:3]} | {"search.template": "search.py"}
    return files_of(evaluate(FIRST_ENVS, policy, protocol="arlarena", chat=chat, options={"alfworld.max_turns": 8}))


@case(expert={"policy": "expert"}, function={"policy": user_code.scripted})
def react_protocol(policy):
    chat = {"template": react_examples()}
    return files_of(evaluate("alfworld", policy, tasks=6, protocol="react", chat=chat, options={"max_turns": 3}))


def react_examples():
    kinds = ("put", "puttwo", "clean", "heat", "cool", "examine")
    examples = {f"react_{kind}_{number}": f"Example {number} of {kind}.\n" for kind in kinds for number in (0, 1)}
    return write("examples.json", json.dumps(examples))


@case(**EACH_ENV)
def task_order(env):
    def chosen(out, **more):
        policy = user_code.Silent()
        run = evaluate(env, policy, out=out, options={"max_turns": 1}, concurrency=1, **more)
        played = zip(run.episodes(), policy.seeds, strict=True)
        return [[episode.task_id, episode.sample, seed] for episode, seed in played]

    listed = pool_of(env, split="test").tasks
    tags = [dict(listed[index].tags) for index in (5, 6)]
    first_tag = {tag: [own[tag] for own in tags] for tag in list(tags[0])[:1]}
    write("tasks.csv", "\n".join(["task_id", *(listed[index].id for index in (9, 2, 5))]))
    return {
        "first": chosen("first", tasks=16),
        "seeded": chosen("seeded", samples=2, seed=9),
        "all tags": chosen("all-tags", where=tags[0]),
        "two values": chosen("two-values", tasks=4, where=first_tag),
        "listed": chosen("listed", tasks=None, task_file="tasks.csv"),
    }


@case()
def until_success():
    options = {"sokoban.max_turns": 8}
    return files_of(collect(["sokoban", "search"], user_code.Uneven(), tasks=5, until_success=3, options=options))


@case()
def token_budget():
    with Server() as server:
        policy = arlenvs.Endpoint("model", server.url)
        return files_of(collect("sokoban", policy, tasks=9, token_budget=60, options={"max_turns": 2}, concurrency=1))


@case(
    **{env: {"env": env, "turns": [0, -1]} for env in FIRST_ENVS},
    every_turn={"env": "search"},
    seeded_choice={"env": "sokoban", "per_episode": 2, "seed": 4},
)
def branches(env, **choice):
    source = collect(env, "expert", tasks=1, samples=2, options={"max_turns": ENOUGH_TURNS[env]}, concurrency=1)
    policy = user_code.Uneven()
    run = arlenvs.branch(source, policy, k=3, out="branches", progress=False, concurrency=1, **choice)
    exports = {format: exported([source, run], format) for format in ("preference", "steps")}
    files = files_of(run)
    files["run.json"]["branched_from"]["run"] = None  # it follows from the source's date
    return {"files": files, "seeds": policy.seeds, **exports}


RULES = [
    "outcome,success=5,failure=-1",
    "invalid",
    "invalid,name=format,penalty=0.3,format_only=true,role=return",
    "length,penalty=0.01,free=5",
    "overlong,limit=20",
    {"kind": "overlong", "name": "long_episode", "limit": 60, "buffer": 40, "per": "episode"},
    "tool_calls,cap=2,only_on_failure=false",
    "tool_calls,name=tries,weight=2",
    "user_code:brevity",
]


@case(**EACH_ENV)
def scoring(env):
    def scored(*rewards, **more):
        run = arlenvs.score("run", *rewards, **more)
        parts = [[episode.total, episode.roles, [turn.parts for turn in episode.turns]] for episode in run.episodes()]
        return {"parts": parts, "summary": run.summary()}

    mixed_run(env)
    found = {"rules": scored(RULES), "dropped": scored(drop=["format", "length"])}
    found |= {mode: scored(mode) for mode in ("naive_dense", "full_clb,weight=0.5", "lyapunov_only", "outcome_only")}
    files = files_of(arlenvs.score("run", [arlenvs.rewards.Progress(), user_code.each_turn]))
    return found | {name: files[name] for name in ("run.json", "summary.json", "rewards.jsonl")}


def exported(runs, format="sft", suffix="jsonl", **more):
    out = f"{format}.{suffix}"
    result = arlenvs.export(runs, out, format, overwrite=True, **more)
    rows = list(arlenvs.read_table(out))
    card = Path(result["card"]).read_text().replace(arlenvs.__version__, "VERSION")
    return {"result": result, "card": card, "columns": [list(row) for row in rows[:1]], "rows": rows}


@case(**EACH_ENV, tools={"env": "webshop", "chat": {"actions": "tools"}})
def exports(env, **more):
    run = mixed_run(env, rewards=["outcome", "invalid"], **more)
    return {
        "sft": exported(run),
        "messages": exported(run, suffix="parquet", messages=True, success=True, unique=True),
        "best": exported(run, best=1, min_score=0.5, valid_format=True),
        "preference": exported(run, "preference"),
        "by return": exported(run, "preference", "parquet", by="return"),
        "steps": exported(run, "steps"),
    }


@case(**{format: {"format": format} for format in ("plain", "verl", "skyrl")})
def task_lists(format):
    run = collect("search", user_code.Uneven(), tasks=8, samples=3, options={"top_k": 2})
    counts = [
        arlenvs.write_tasks("search", "hard.jsonl", format=format, run=run, pass_rate=(0.1, 0.9), sort="hard"),
        arlenvs.write_tasks("search", "easy.parquet", format=format, run=run, sort="easy"),
    ]
    return {"counts": counts, **{name: list(arlenvs.read_table(name)) for name in ("hard.jsonl", "easy.parquet")}}


@case()
def comparison():
    envs = ["sokoban", "webshop", "search"]
    first = evaluate(envs, "random", tasks=6, samples=2, options={"max_turns": 6}, out="first")
    second = evaluate(envs[1:], user_code.Uneven(), tasks=8, samples=2, chat={"history": 1}, out="second")
    intervals = [arlenvs.mean_interval(values) for values in ([0.2, 0.5, 0.9], [1.0, 1.0], [3.0])]
    return {"compare": arlenvs.compare(first, second), "intervals": intervals, "summary": second.summary()}


@case()
def replaying():
    run = evaluate(FIRST_ENVS, "expert", tasks=1, concurrency=1)
    whole = arlenvs.replay(run)
    episodes = read_jsonl("run/episodes.jsonl")
    episodes[0]["turns"][0]["reward"] += 1
    episodes[1]["turns"][1]["observation"] = "Something else."
    episodes[2]["score"] = 0.5
    episodes[4]["turns"][1]["observation"] = "Other passages."
    write("run/episodes.jsonl", "".join(f"{json.dumps(episode)}\n" for episode in episodes))
    changed = arlenvs.replay(run)
    return {"whole": whole, "changed": changed | {"examples": in_order(changed["examples"])}}


@case()
def refusals():
    """Which error a caller must catch."""
    run = evaluate("sokoban", "expert")
    return {
        "another seed": refusal(evaluate, "sokoban", "expert", seed=1),
        "another prompt": refusal(evaluate, "sokoban", "expert", chat={"history": 1}),
        "fewer tasks": refusal(evaluate, "sokoban", "expert", tasks=1),
        "unknown environment": refusal(evaluate, "sokobann", "expert"),
        "unknown option": refusal(evaluate, "sokoban", "expert", options={"sise": 7}),
        "unknown split": refusal(evaluate, "sokoban", "expert", split="other"),
        "unknown policy": refusal(evaluate, "sokoban", "expret"),
        "unknown protocol": refusal(evaluate, "sokoban", "expert", protocol="other"),
        "unknown reward": refusal(arlenvs.score, run, "other"),
        "missing data": refusal(evaluate, "sokoban", "expert", data="missing.xsb"),
        "missing run": refusal(arlenvs.Run, "missing"),
        "test tasks": refusal(arlenvs.export, run, "sft.jsonl"),
    }


# What is sent to models.


def sent(server):
    return [
        {"path": request["path"], "key": request["headers"]["authorization"], "body": request["body"]}
        for request in server.requests
    ]


CALL = {"id": "call_9", "type": "function", "function": {"name": "search", "arguments": '{"query": "river"}'}}
ANSWERS = [
    completion("<action>left", reasoning_content="Apart."),
    completion(None, "tool_calls", tool_calls=[CALL]),
    completion("<think>On and on", "length"),
    (400, {"error": {"message": "This model's maximum context length is 8 tokens."}}),
    completion(),
]


@case(
    plain={},
    seeded={"send_seed": True, "temperature": 0.3, "top_p": 0.9, "top_k": 5, "max_tokens": 64, "stop": ["</action>"]},
    extra_body={"extra_body": {"min_p": 0.1, "vendor": {"api_key": "made-up"}}},
    tools={"env": "search", "run": {"chat": {"actions": "tools"}}, "send_seed": True},
    pictures={"run": {"chat": {"images": True, "history": "all"}}},
    compact={"run": {"protocol": "compact"}, "max_tokens": 2},
    react={"env": "alfworld", "run": {"protocol": "react", "chat": {"template": "examples.json"}}},
)
def endpoint(env="sokoban", run=None, **settings):
    react_examples()
    with Server() as server:
        text = (200, {"choices": [{"text": " look\nmore", "finish_reason": "stop"}]})
        server.script(*([text] if env == "alfworld" else ANSWERS))
        policy = arlenvs.Endpoint("model", f"{server.url}/v1", api_key="made-up", **settings)
        played = evaluate(env, policy, seed=2, options={"max_turns": 5}, concurrency=1, **run or {})
        return {"requests": sent(server), "files": files_of(played)}


@case(episode={"votes": 2, "temperature": 0.7, "max_tokens": 99}, step={"per": "step", "fallback": 0.25})
def judge(**settings):
    collect(["sokoban", "search"], user_code.Uneven(), options={"max_turns": 3}, concurrency=1)
    with Server() as server:
        grades = ("<score>7</score>", "<think><score>1</score></think><SCORE>2.5/10</SCORE>", "Good.")
        server.script(*map(completion, (*grades, "<score>11</score>", "<score>10</score>")))
        reward = arlenvs.rewards.Judge(model="judge", base_url=server.url, rubric="Be brief.", **settings)
        files = files_of(arlenvs.score("run", [reward], concurrency=1))
        return {
            "requests": sent(server),
            **{name: files[name] for name in ("run.json", "summary.json", "rewards.jsonl")},
        }


class ScriptedSampler(Sampler):
    def __init__(self, context_length):
        self.context_length = context_length
        self.requests = []

    async def sample(self, request):
        self.requests.append(request)
        turn = len(self.requests)
        ids = (8 + turn % 4, 2)[: min(request.max_tokens, 1 + turn % 2)]  # a move, and at times the end mark
        return Sampled(ids, (-0.25 * turn,) * len(ids), (turn // 2,) * len(ids), "stop" if 2 in ids else "length")


@case(
    compact={"protocol": "compact"},
    window={"temperature": 0.5, "top_p": 0.9, "top_k": 3, "stop": ["up"]},
    appending={"protocol": "compact", "history": "all", "max_tokens": 2},
    out_of_context={"protocol": "compact", "history": "all", "max_tokens": 2, "context_length": 55},
)
def tokens(protocol=None, history=2, context_length=4096, **sampling):
    options = {"data": "builtin", "max_turns": 4}
    chat = arlenvs.task_pool("sokoban", protocol=protocol, options=options, chat={"history": history}).chat
    sampler = ScriptedSampler(context_length)
    tokenizer = ChatTokenizer.load(str(TINY_MODEL))
    policy = TokenPolicy(sampler, tokenizer, weights="first", **sampling)
    episode = asyncio.run(arlenvs.run_episode(chat, policy, 1, seed=3, sample=2, step=4))
    return {
        "requests": sampler.requests,
        "episode": episode,
        "settings": policy.settings(chat),
        "rows": token_rows(episode),
        "unmerged": token_rows(episode, merge=False),
        "example": tokenizer.example([*episode.prompt(-1), {"role": "assistant", "content": "up"}]),
    }


# Trainers.


@case(
    sokoban={"env": "sokoban", "env_name": "Sokoban", "sokoban": {"dim_room": [7, 7], "mode": "rgb_array"}},
    alfworld={"env": "alfworld", "env_name": "alfworld/AlfredTWEnv"},
    **{env: {"env": env, "env_name": env} for env in FIRST_ENVS[2:]},
)
def verl_agent(env, **settings):
    config = {
        "env": {"seed": 3, "max_steps": 12, "history_length": 1, "rollout": {"n": 2}, **settings},
        "data": {"train_batch_size": 1, "val_batch_size": 2},
    }
    training, validation = make_envs(config, protocol="default", data="builtin")
    with closing(training), closing(validation):
        first = training.reset(None)
        chat = pool_of(env, max_turns=12, **({"size": 7} if env == "sokoban" else {})).chat
        won = asyncio.run(arlenvs.run_episode(chat, "expert", first[1][0]["task_id"]))
        steps = [training.step([turn.reply.text, user_code.REPLIES[at % 10]]) for at, turn in enumerate(won.turns)]
        infos = list(zip(*(step[3] for step in steps), strict=True))
        rates = training.success_evaluator(infos, [[{"active_masks": True}] * len(steps)] * 2)
        return {"resets": [first, training.reset(None), validation.reset(None)], "steps": steps, "rates": rates}


RECIPE = {
    "model": "start",
    "env": {"name": "sokoban", "options": {"max_turns": 6}},
    "protocol": "compact",
    "rewards": ["invalid", "lyapunov", "user_code:witness"],
    "steps": 2,
    "groups": 3,
    "group_size": 4,
    "mini_batch_rows": 40,
    "lr": 1e-4,
    "validation": None,
    "trackers": [],
    "device": "cpu",
}
MIX = [
    {"name": "sokoban", "weight": 2, "options": {"max_turns": 6}},
    {"name": "sokoban", "options": {"max_turns": 3, "size": 5}, "chat": {"history": "all"}},
]
SCORED = {"validation": {"every": 1, "tasks": 2}, "test": {"tasks": 2, "samples": 2}}


@case(
    **{method: {"method": method} for method in ("grpo", "sampo", "empg", "cispo_sm", "dr_grpo")},
    grpo_tcr={"method": "grpo_tcr", "kl_sample_rows": None},  # with no KL term, the logged KL is now of a sample
    mix={"env": MIX, "seed": 2, "lora": {"rank": 2}, "warmup_steps": 2, **SCORED},
    staged={"stages": [{"sft": {"expert_tasks": 4, "steps": 2, "batch_rows": 8, "lr": 1e-4}}, {"rl": {"steps": 1}}]},
)
def training(**settings):
    from arlenvs_train import train

    shutil.copytree(TINY_MODEL, "start")
    user_code.rewarded.clear()
    result = train(RECIPE | settings, "run")
    played = [
        [episode.sample, episode.task_id, " ".join(turn.command for turn in episode.turns), episode.reward]
        for episode in user_code.rewarded
    ]
    logs = sorted(Path("run").rglob("metrics.jsonl"))
    return {
        "result": result | {"model": os.path.relpath(result["model"])},
        "played": sorted(played),
        "metrics": {str(path): [steady(line) for line in read_jsonl(path)] for path in logs},
        "settings": json.loads(Path("run/settings.json").read_text())["settings"] | {"model": None},
        "files": sorted(str(path) for path in Path("run").rglob("[!.]*") if path.is_file()),
    }


def steady(metrics):
    """Only the names of times, and of shares in buckets whose borders rounding can cross."""
    return {name: None if name.startswith(("seconds/", "kl_share/")) else value for name, value in metrics.items()}


@case()
def methods():
    from arlenvs_train.algorithms import PRESETS

    return {name: dict(switches) for name, switches in PRESETS.items()}


@cache
def recorded():
    return json.loads(lzma.decompress(RECORD.read_bytes())) if RECORD.exists() else {}


def observed(name, folder):
    with chdir(folder):
        return json.loads(json.dumps(plain(CASES[name]()), allow_nan=False))


@pytest.mark.parametrize("name", CASES)
def test_it_is_as_released(name, tmp_path, no_downloads, classic, only_ours):
    was = json.loads(CORRECTED.sub("The endpoint ", json.dumps(recorded()[name])))
    tolerance = TRAINED if name.startswith("training") else EXACT
    found = list(islice(differences(was, as_first_released(observed(name, tmp_path)), tolerance), 10))
    assert len(found) == 0, "\n".join(found)


@pytest.fixture(scope="module")
def classic():
    with classic_by_default():
        yield


@pytest.fixture
def no_downloads(monkeypatch, dead_url):
    """No case needs a download. Unlike `offline`, it keeps the cache, so that built-in data is indexed once."""
    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, dead_url)


def test_every_record_has_its_case():
    assert recorded().keys() == CASES.keys()


@pytest.mark.parametrize("now", [{}, {"a": [1.0], "b": 0}, {"a": []}, {"a": [1.001]}, {"a": [1]}, {"a": [True]}])
def test_a_difference_is_found(now):
    assert len(list(differences({"a": [1.0]}, now, EXACT))) == 1


def record_missing():
    records = dict(recorded())
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ARLENVS_HOME"] = f"{scratch}/home"
        for name in (name for name in CASES if name not in records):
            records[name] = observed(name, tempfile.mkdtemp(dir=scratch))
            print(f"Recorded {name}")
    if records != recorded():
        RECORD.write_bytes(lzma.compress(json.dumps(records).encode(), preset=9 | lzma.PRESET_EXTREME))


if __name__ == "__main__":
    record_missing()
