"""What one cell of a task has worked out, and the next can use."""

from collections.abc import Hashable
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from lesion.scoring.twins import Twins


class Sized(Protocol):
    bytes: int


class Kept:
    """Each task's recordings and openings. Other tasks' make room, oldest first."""

    def __init__(self) -> None:
        self._by_task: WeakKeyDictionary[Twins, dict[Hashable, Sized]] = WeakKeyDictionary()

    def get(self, twins: Twins, name: Hashable) -> Any:
        return self._by_task.get(twins, {}).get(name)

    def add(self, twins: Twins, name: Hashable, new: Sized, room: int) -> None:
        """All together then take at most `room` bytes."""
        own = self._by_task[twins] = self._by_task.pop(twins, {})
        own[name] = new
        while self.bytes > room:
            if (oldest := next(iter(self._by_task))) is not twins:
                del self._by_task[oldest]
            else:  # Not its oldest, or each batch would evict the next one wanted.
                del own[max(reversed(own), key=lambda name: own[name].bytes)]

    def clear(self) -> None:
        self._by_task.clear()

    @property
    def bytes(self) -> int:
        return sum(one.bytes for own in self._by_task.values() for one in own.values())


KEPT = Kept()
