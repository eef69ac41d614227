"""Backlogs pause for a moment when a mention finds another agent idle, so that its reply goes out first."""

PAUSE_S = 0.005  # about a quick turn, and the most that one step of a backlog is put off


class RightOfWay:
    def __init__(self) -> None:
        self._holder = ""
        self._until = 0.0

    def claim(self, agent: str, now: float) -> None:
        self._holder, self._until = agent, now + PAUSE_S

    def wait_s(self, agent: str, due_at: float, now: float) -> float:
        """How long to put off a step of the agent's backlog that has been due since `due_at`."""
        return 0.0 if agent == self._holder else max(0.0, min(self._until, due_at + PAUSE_S) - now)
