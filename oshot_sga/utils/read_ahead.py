"""Reading the next picture while the detector works on this one."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def ahead(items: Iterable[T]) -> Iterator[T]:
    """The same items, of which a thread makes the next while the caller works on this one."""
    boxed = ([item] for item in items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(boxed, []))
        while box := coming.result():
            coming = pool.submit(lambda: next(boxed, []))
            yield box[0]
