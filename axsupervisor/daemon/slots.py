"""The host's limit on turns at once. Agents wait in one line, so each gets its share."""

from collections.abc import Callable


class Slots:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._used = 0
        self._line: dict[Callable[[], None], None] = {}

    def take(self, try_again: Callable[[], None]) -> bool:
        if self._used < self.limit:
            self._used += 1
            return True
        self._line[try_again] = None
        return False

    def release(self) -> None:
        self._used -= 1
        self.offer()

    def offer(self) -> None:
        while self._line and self._used < self.limit:
            first = next(iter(self._line))
            del self._line[first]
            first()
