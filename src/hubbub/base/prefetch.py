"""Making the next item on another thread while this one is used."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def prefetched(items: Iterable[Item]) -> Generator[Item, None, None]:
    """Closing it waits for the item that is being made."""
    source = iter(items)
    with ThreadPoolExecutor(1, "hubbub-prefetch") as thread:
        coming = thread.submit(list, islice(source, 1))
        while made := coming.result():
            coming = thread.submit(list, islice(source, 1))
            yield made.pop()
