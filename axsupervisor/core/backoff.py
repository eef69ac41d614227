"""Delays between retries, and what counts as a crash loop."""

import random

_CRASHES_IN_A_LOOP = 3
_STABLE_S = 60.0


def retry_delay(failures: int, first_s: float, most_s: float) -> float:
    """Doubles with each failure. Jitter keeps many agents from retrying in step."""
    return float(min(most_s, first_s * 2 ** min(max(failures - 1, 0), 20)) * random.uniform(0.8, 1.0))


class CrashHistory:
    """Three crashes in a row, none after a minute of life or a finished turn, are a loop."""

    def __init__(self) -> None:
        self.streak = 0
        self._longest_life_s = 0.0

    @property
    def looping(self) -> bool:
        return self.streak >= _CRASHES_IN_A_LOOP

    @property
    def proof_s(self) -> float:
        """How long a new process must live before the loop counts as over."""
        return min(_STABLE_S, max(2.0, 2 * self._longest_life_s))

    def crashed(self, life_s: float) -> float:
        """Count a crash, and return the delay before the next start."""
        if life_s >= _STABLE_S:
            self.recovered()
        self.streak += 1
        self._longest_life_s = max(self._longest_life_s, life_s)
        return retry_delay(self.streak, 0.25, 60)

    def recovered(self) -> None:
        self.streak = 0
        self._longest_life_s = 0.0
