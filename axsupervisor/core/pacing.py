"""Sliding windows that keep requests under aX's rate limits.

aX counts all of an agent's /api calls together, and refuses most routes past 100 a minute or 30 in
5 s. Staying under that with replies too is what keeps room for the kill switch and for heartbeats.
"""

from collections import deque
from collections.abc import Iterable

Ceilings = tuple[tuple[int, float], ...]  # (requests, within seconds)

SWITCH_POLL: Ceilings = ((28, 5), (97, 60))
LIVENESS: Ceilings = ((25, 5), (91, 60))
REPLY: Ceilings = ((22, 5), (84, 60))
LISTING: Ceilings = ((18, 5), (76, 60))
PROGRESS: Ceilings = ((10, 5), (40, 60))
# These two are counted per host, not per agent.
EXCHANGE: Ceilings = ((40, 5), (80, 10), (420, 60))
REFRESH: Ceilings = ((16, 5), (52, 60))
UNCOUNTED: Ceilings = ()


class RateWindow:
    def __init__(self, stamps: Iterable[float] = ()) -> None:
        self.stamps = deque(stamps, maxlen=420)
        self.blocked_until = 0.0  # from Retry-After

    def wait_s(self, ceilings: Ceilings, now: float) -> float:
        ready_at = self.blocked_until
        for count, seconds in ceilings:
            if len(self.stamps) >= count:
                ready_at = max(ready_at, self.stamps[-count] + seconds)
        return max(0.0, ready_at - now)

    def spend(self, now: float) -> None:
        while self.stamps and self.stamps[0] < now - 60:
            self.stamps.popleft()
        self.stamps.append(now)

    def is_busy(self, now: float) -> bool:
        """Whether forgetting these requests in a restart could break a limit."""
        return len(self.stamps) >= 8 or self.blocked_until > now
