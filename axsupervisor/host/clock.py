"""Time that passes only while the daemon runs, so that sleep is charged to no one."""

import asyncio
import time
from collections.abc import Callable

# The daemon looks at the clock every second, so a longer silence means that it was not running.
_GAP_S = 5.0


class AwakeClock:
    def __init__(self, on_resume: Callable[[float], None]) -> None:
        self._on_resume = on_resume
        self._last_monotonic = time.monotonic()
        self._last_wall = time.time()
        self._frozen_s = 0.0

    def now(self) -> float:
        monotonic, wall = time.monotonic(), time.time()
        passed = monotonic - self._last_monotonic
        # The monotonic clock stops in suspend, but runs on while a process is frozen.
        gap_s = max(passed, abs(wall - self._last_wall - passed))
        self._last_monotonic, self._last_wall = monotonic, wall
        if passed > _GAP_S:
            self._frozen_s += passed
        if gap_s > _GAP_S:
            self._on_resume(gap_s)
        return monotonic - self._frozen_s


class Deadline:
    """Calls back after `seconds` of awake time."""

    def __init__(self, clock: AwakeClock, seconds: float, callback: Callable[[], object]) -> None:
        self._clock = clock
        self._due = clock.now() + seconds
        self._callback = callback
        self._arm(seconds)

    def _arm(self, left_s: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(min(left_s, 1.0), self._check)

    def _check(self) -> None:
        if (left_s := self._due - self._clock.now()) > 0:
            self._arm(left_s)
        else:
            self._callback()

    def cancel(self) -> None:
        self._timer.cancel()
