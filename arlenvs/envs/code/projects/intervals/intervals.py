"""Half-open intervals of whole numbers, as (start, end) pairs."""

Interval = tuple[int, int]


def length(interval: Interval) -> int:
    start, end = interval
    return max(end - start, 0)


def contains(interval: Interval, point: int) -> bool:
    start, end = interval
    return start <= point < end


def intersection(first: Interval, second: Interval) -> Interval | None:
    start = max(first[0], second[0])
    end = min(first[1], second[1])
    return (start, end) if start < end else None


def merge(intervals: list[Interval]) -> list[Interval]:
    """Join those that overlap or touch, and drop the empty ones."""
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if start >= end:
            continue
        if merged and start <= merged[-1][1]:
            earlier_start, earlier_end = merged.pop()
            merged.append((earlier_start, max(earlier_end, end)))
        else:
            merged.append((start, end))
    return merged


def gaps(intervals: list[Interval], within: Interval) -> list[Interval]:
    """The parts of `within` that none of them covers."""
    position, limit = within
    found = []
    for start, end in merge(intervals):
        if position < min(start, limit):
            found.append((position, min(start, limit)))
        position = max(position, end)
    if position < limit:
        found.append((position, limit))
    return found


def split(interval: Interval, size: int) -> list[Interval]:
    """Pieces of this size, of which the last may be shorter."""
    if size < 1:
        raise ValueError("size must be positive")
    start, end = interval
    return [(first, min(first + size, end)) for first in range(start, end, size)]


def most_at_once(intervals: list[Interval]) -> int:
    events = [(start, 1) for start, _ in intervals] + [(end, -1) for _, end in intervals]
    current = most = 0
    for _, step in sorted(events):
        current += step
        most = max(most, current)
    return most
