"""A parallel map that streams its items and keeps their order."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from hubbub.runtime.faults import WorkersLost
from hubbub.runtime.pool import SetAside, WorkPool
from hubbub.runtime.team import Team, Worker

Context = TypeVar("Context")
Item = TypeVar("Item")
Result = TypeVar("Result")

_DEPTH = 2  # a worker has its next item while the answer to the last one travels
_WINDOW_PER_WORKER = 8


def parallel_map(
    team: Team | None,
    function: Callable[[Context, Item], Result],
    context: Context,
    items: Iterable[Item],
    fallback: Callable[[Item, str], Item] | None = None,
    name_of: Callable[[Item], str] | None = None,
) -> Iterator[Result]:
    """``function(context, item)`` for each item; in this process if there is no team.

    The context travels once, and the workers of a machine share one copy of its arrays. Only a
    few items a worker are in memory at a time. A team runs one map at a time.

    An item that kills its workers is replaced by ``fallback(item, cause)``, or else ends the map.
    """
    if team is None:
        yield from (function(context, item) for item in items)
        return
    team.publish("map", (function, context))
    pool: WorkPool[tuple[int, Item]] = WorkPool(team, backups=True)
    early: dict[int, Result] = {}
    numbered, due = enumerate(items), 0
    while True:
        room = _WINDOW_PER_WORKER * max(team.size, 1) - len(early)
        while True:
            if not pool.waiting and len(pool) < room:
                pool.add(islice(numbered, 1))
            if not pool.waiting or (rank := pool.free_worker(_DEPTH)) is None:
                break
            pool.lend(rank, _apply, lambda entry: entry[1])
        if due in early:
            yield early.pop(due)
            due += 1
        elif pool:
            for lease, result in pool.answers():
                number, item = lease.item
                if not isinstance(result, SetAside):
                    early[number] = result
                elif fallback:
                    pool.retry((number, fallback(item, result.cause)))
                else:
                    name = name_of(item) if name_of else f"item {number + 1} of this stage"
                    raise WorkersLost(f"{name} {result.cause}: take it out, or use fewer --workers")
        else:
            break
    team.publish("map", None)


def batches(
    items: Iterable[Item], size_of: Callable[[Item], float], size: float
) -> Iterator[list[Item]]:
    """Runs of items whose sizes add up to at most ``size``. A larger item goes alone."""
    batch: list[Item] = []
    total = 0.0
    for item in items:
        if batch and total + size_of(item) > size:
            yield batch
            batch, total = [], 0.0
        batch.append(item)
        total += size_of(item)
    if batch:
        yield batch


def _apply(worker: Worker, item: Any) -> Any:
    function, context = worker.newest("map")
    return function(context, item)
