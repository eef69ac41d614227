"""What the claude, codex and acp adapters share: one resumable conversation for each aX thread."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from axsupervisor.core.text import one_line
from axsupervisor.protocols.base import (
    Action,
    Amount,
    LineAdapter,
    Outcome,
    Progress,
    Refusal,
    Remember,
    Setting,
    Tokens,
    Turn,
)

SessionId = Annotated[str, Meta(min_length=1, max_length=1024)]


class Conversation(Struct, frozen=True, omit_defaults=True):
    """A program's name for a conversation, and the running totals that have been counted so far."""

    id: SessionId
    cost_usd: Amount = 0.0
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0


def recall(turn: Turn | None) -> Conversation | None:
    """None for a new thread, and for one whose record is not ours."""
    try:
        return (
            msgspec.json.decode(turn.conversation, type=Conversation) if turn and turn.conversation else None
        )
    except msgspec.DecodeError:
        return None


def recall_argument(turn: Turn | None) -> Conversation | None:
    """As `recall`, for an id that goes on a command line and so must not look like a flag."""
    found = recall(turn)
    return found if found and re.fullmatch(r"\w[\w.:-]*", found.id) else None


def remember(conversation: Conversation) -> Remember:
    return Remember(msgspec.json.encode(conversation).decode())


def growth(total: float, counted: float) -> float:
    """What a running total has gained. One that fell has started again from zero."""
    return total - counted if total >= counted else total


class ConversationAdapter(LineAdapter):
    """Gives each turn one outcome, and knows whether the turn used a tool before it."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.turn: Turn | None = None  # None between turns
        self.acted = False

    def open(self, turn: Turn) -> None:
        self.turn, self.acted = turn, False

    def close(self, outcome: Outcome) -> list[Action]:
        turn, self.turn = self.turn, None
        return [outcome] if turn else []

    def refuse(
        self, cause: Literal["usage_limit", "logged_out"], reason: str, retry_at: float | None = None
    ) -> list[Action]:
        return self.close(Refusal(cause, one_line(reason), retry_at, self.acted))

    def use_tool(self, name: str) -> list[Action]:
        """The whole space sees this, so `name` is never a tool's input."""
        self.acted = True
        name = one_line(name, 80)
        return [Progress("tool_call", f"Using {name}", name)] if self.turn else []
