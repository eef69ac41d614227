"""aX's clock, as an offset from this host's."""

import math


class ServerClock:
    """Each answer bounds the offset, and the estimate moves only as far as it must.

    A host whose clock is right therefore stays at zero, whatever the network's delay.
    """

    def __init__(self, offset_s: float = 0.0) -> None:
        self.offset_s = offset_s
        self.excess_s = 0.0  # how far the offset may be too high, once an answer has shown it wrong
        self.is_precise = False  # once true, whole-second Date headers add nothing

    def observe(self, server_time: float, asked_at: float | None, heard_at: float) -> None:
        """aX read `server_time` between those two local times."""
        self._clamp(server_time - heard_at, math.inf if asked_at is None else server_time - asked_at)
        self.is_precise |= asked_at is not None

    def observe_second(self, server_second: float, asked_at: float, heard_at: float) -> None:
        self._clamp(server_second - heard_at, server_second + 1 - asked_at)

    def _clamp(self, lowest: float, highest: float) -> None:
        known_lowest = self.offset_s - self.excess_s
        self.offset_s = min(max(self.offset_s, lowest), highest)
        self.excess_s = self.offset_s - (known_lowest if lowest < known_lowest <= highest else lowest)
