"""What one cell of a task has worked out, and the next can use."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from lesion.scoring.twins import Twins


@dataclass
class _Entry:
    """Something with a size in `bytes`, and the last round that used it."""

    held: Any
    used: int


class Kept:
    """Each task's recordings and openings.

    What has gone unused for longest makes room, but nothing that this round has used. Otherwise,
    where a cell's batches don't all fit, each would evict the next one wanted.
    """

    def __init__(self) -> None:
        self._by_task: WeakKeyDictionary[Twins, dict[Hashable, _Entry]] = WeakKeyDictionary()
        self._round = 0

    def start_round(self) -> None:
        self._round += 1

    def get(self, twins: Twins, name: Hashable) -> Any:
        if (entry := self._by_task.get(twins, {}).get(name)) is None:
            return None
        entry.used = self._round
        return entry.held

    def add(self, twins: Twins, name: Hashable, new: Any, room: int) -> None:
        """Unless all together would then take over `room` bytes."""
        self._by_task.setdefault(twins, {}).pop(name, None)
        entries = [(own, *named) for own in self._by_task.values() for named in own.items()]
        needed = sum(entry.held.bytes for *_, entry in entries if entry.used == self._round)
        if needed + new.bytes > room:
            return
        excess = self.bytes + new.bytes - room
        for own, stale, entry in sorted(entries, key=lambda found: found[-1].used):
            if excess > 0:
                excess -= entry.held.bytes
                del own[stale]
        self._by_task[twins][name] = _Entry(new, self._round)

    def clear(self) -> None:
        self._by_task.clear()

    @property
    def bytes(self) -> int:
        return sum(entry.held.bytes for own in self._by_task.values() for entry in own.values())


KEPT = Kept()
