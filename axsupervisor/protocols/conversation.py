"""What the claude, codex and acp adapters share: conversations that can be resumed."""

import re
import time
from typing import Annotated, ClassVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from axsupervisor.core.text import one_line
from axsupervisor.protocols.base import (
    Action,
    Amount,
    ConversationLost,
    Failure,
    LineAdapter,
    Log,
    Outcome,
    Progress,
    Refusal,
    Remember,
    Reply,
    Retire,
    Setting,
    Tokens,
    Turn,
)
from axsupervisor.protocols.passages import Passages
from axsupervisor.protocols.reset_time import reset_time
from axsupervisor.protocols.tool_calls import ToolCalls
from axsupervisor.protocols.trouble import Trouble

MAX_FAILURES = 3  # in a row and unexplained, after which the conversation itself is blamed
NOT_APPROVED = (
    "This call was not approved. Do not try another way to the same effect; say what is left undone."
)
_REASON_CHARS = 600

SessionId = Annotated[str, Meta(min_length=1, max_length=1024)]
Name = Annotated[str, Meta(max_length=1024)]


class Conversation(Struct, frozen=True, omit_defaults=True):
    """A program's name for a conversation, and the running totals that have been counted so far."""

    id: SessionId
    cost_usd: Amount = 0.0
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    failures: Annotated[int, Meta(ge=0, le=MAX_FAILURES)] = 0
    is_unanswered: bool = False  # so its program may not have saved it, and nothing would be lost with it


def recall(turn: Turn | None) -> Conversation | None:
    """None for a new thread, and for one whose record is not ours."""
    return _decode(turn.conversation) if turn else None


def _decode(remembered: str | None) -> Conversation | None:
    try:
        return msgspec.json.decode(remembered, type=Conversation) if remembered else None
    except msgspec.DecodeError:
        return None


def recall_argument(turn: Turn | None) -> Conversation | None:
    """As `recall`, for an id that goes on a command line and so must not look like a flag."""
    found = recall(turn)
    return found if found and re.fullmatch(r"\w[\w.:-]*", found.id) else None


def session_id(remembered: str | None) -> str | None:
    """The program's own name for a conversation."""
    return found.id if (found := _decode(remembered)) else None


def remember(conversation: Conversation) -> Remember:
    return Remember(msgspec.json.encode(conversation).decode())


def growth(total: float, counted: float) -> float:
    """What a running total has gained. One that fell has started again from zero."""
    return total - counted if total >= counted else total


class ConversationAdapter(LineAdapter):
    """Gives each turn one outcome, which says truly whether a tool ran and whose trouble an error is."""

    # Tools that are done when they return. Any other can leave work running, which ends with the process.
    SELF_CONTAINED_TOOLS: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.turn: Turn | None = None  # None between turns
        self.conversation: Conversation | None = None
        self.calls = ToolCalls()
        self.answer = Passages()
        self.is_interrupted = False

    @property
    def has_acted(self) -> bool:
        return bool(self.calls.used)

    def open(self, turn: Turn) -> None:
        self.turn, self.calls, self.answer, self.is_interrupted = turn, ToolCalls(), Passages(), False

    def close(self, outcome: Outcome, *, retire: bool = False) -> list[Action]:
        if self.turn is None:
            return []
        mended = self.amend(failures=0, is_unanswered=False) if isinstance(outcome, Reply) else []
        self.turn = None
        must_end = retire or self.calls.used - self.SELF_CONTAINED_TOOLS
        return [*mended, *([Retire()] if must_end else []), outcome]

    def keep(self, conversation: Conversation | None) -> list[Action]:
        """None forgets the conversation."""
        before, self.conversation = self.conversation, conversation
        if conversation == before:
            return []
        return [remember(conversation) if conversation else Remember("")]

    def amend(self, **fields: float) -> list[Action]:
        return self.keep(replace(self.conversation, **fields)) if self.conversation else []

    def brief(self, text: str, limit: int = 300) -> str:
        """Masked first, since half a secret would not be recognised."""
        return one_line(self.setting.redact(text), limit)

    def fail(self, reason: str, *, restart: bool = False) -> list[Action]:
        return self.close(Failure(self.brief(reason, _REASON_CHARS), restart, self.has_acted))

    def lose(self, reason: str, *, retire: bool = False) -> list[Action]:
        said = Log(f"this conversation cannot go on: {self.brief(reason, _REASON_CHARS)}")
        return [said, *self.keep(None), *self.close(ConversationLost(), retire=retire)]

    def give_up(
        self, trouble: Trouble, reason: str, retry_at: float | None = None, *, retire: bool = False
    ) -> list[Action]:
        """End the turn on an error from the model."""
        acted, shown = self.has_acted, self.brief(reason, _REASON_CHARS)
        match trouble:
            case "usage_limit" | "logged_out" | "model_unavailable":
                retry_at = retry_at or reset_time(reason, time.time(), self.setting.env.get("TZ"))
                return self.close(Refusal(trouble, shown, retry_at, acted), retire=True)
        failures = self.conversation.failures + 1 if self.conversation else 0
        is_stuck = trouble == "rejected" or failures >= MAX_FAILURES
        if is_stuck and not acted and recall(self.turn):
            return self.lose(reason, retire=retire)
        is_over = trouble == "too_costly" or (is_stuck and acted)
        memory = self.keep(None) if is_over else self.amend(failures=min(failures, MAX_FAILURES))
        return [*memory, *self.close(Failure(shown, acted=acted), retire=retire)]

    def use_tool(self, call_id: str, name: str) -> list[Action]:
        """The whole space sees this, so `name` is never a tool's input."""
        name = self.brief(name, 80)
        self.calls.announce(call_id, name)
        return [Progress("tool_call", f"Using {name}", name)] if self.turn else []
