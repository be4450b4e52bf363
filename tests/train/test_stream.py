import asyncio

from arlenvs import Episode, Reply, Turn
from arlenvs_train.rollouts import Order, Played
from arlenvs_train.stream import Stream


def steps_with(staleness, counts, seconds=lambda number: 0):
    """What each step is handed, and how many groups had begun by its end."""
    version, begun, drawn = [0], [], [0]

    def next_order(ordered, step):
        ordered[0] += 1
        return Order(0, "task", step, ordered[0] - 1)

    async def play(order):
        begun.append(order.number)
        turn = Turn("", [], Reply(policy_versions=(version[0],)), "", True, True, 0, "test")
        await asyncio.sleep(seconds(order.number))
        return Played(order, [Episode("test", "task", 0, False, 0, "done", [turn])], [])

    async def run():
        stream, steps = Stream(play, next_order, staleness, len(counts)), []
        for step, count in enumerate(counts, 1):
            taken = await stream.take(count, drawn, step)
            await asyncio.sleep(0)
            steps.append(([(one.order.number, one.is_stale) for one in taken], len(begun)))
            version[0] = step
        await stream.close()
        assert drawn == [sum(len(taken) for taken, _ in steps)]
        return steps

    return asyncio.run(run())


def test_without_staleness_nothing_is_played_ahead():
    assert [begun for _, begun in steps_with(0, [2, 2, 2])] == [2, 4, 6]


def test_a_slow_group_is_waited_for_and_the_end_wastes_none():
    steps = steps_with(1, [2, 2, 2], seconds=lambda number: 0.05 * (number == 0))
    assert steps == [([(0, False), (1, False)], 4), ([(2, False), (3, False)], 6), ([(4, False), (5, False)], 6)]


def test_groups_beyond_the_bound_are_marked_and_made_up_for():
    *_, (last, _) = steps_with(1, [3, 1, 1])
    assert last == [(4, True), (5, True), (6, False)]
