"""The adapter contract: a turn to stdin bytes, and stdout bytes to actions.

An adapter does no I/O and knows nothing of switches, time limits or delivery. One adapter object
serves one process from its start to its end.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum, auto
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, Struct

from axsupervisor.core.config import AgentSpec
from axsupervisor.core.context import Context
from axsupervisor.core.jsondata import loads
from axsupervisor.core.mention import Origin
from axsupervisor.core.model import Attachment, Message, PauseCause
from axsupervisor.core.sources import Source

MAX_LINE_BYTES = 16 * 2**20
MAX_REPLY_BYTES = 2 * 2**20

# A child's numbers end up in sums, dates and SQLite, so each has a range.
Amount = Annotated[float, Meta(ge=0, le=1e11)]
Tokens = Annotated[int, Meta(ge=0, le=10**12)]


class Turn(Struct, frozen=True):
    message: Message
    prompt: str  # the message less a leading handle
    thread_id: str
    conversation_id: str
    attempt: int = 1
    attachments: tuple[Attachment, ...] = ()
    conversation: str | None = None  # the last `Remember` for this conversation
    budget_usd: float | None = None  # what is left of `daily_usd` as the turn begins
    rates: dict[str, float] = {}  # the agent's last `Rate` for each model
    is_afresh: bool = False  # what the program remembered of it could not go on
    context: Context | None = None  # None for an agent that takes none
    context_file: str = ""  # the same, for a program that reads it from a file
    teammates: tuple[str, ...] = ()  # the handles of the agents that it can address
    workdir: str | None = None  # the conversation's own, in place of the agent's
    may_ask: bool = False  # else a call that `allow_tools` does not cover is denied at once
    origin: Origin = "chat"


class Setting(Struct, frozen=True):
    """What an adapter may know of the agent that it speaks to."""

    spec: AgentSpec
    handle: str
    agent_id: str
    workdir: str
    env: dict[str, str]  # the process's environment, before `Launch.env`
    attachment_dir: str  # every turn's attachment folder lies under this one
    redact: Callable[[str], str] = str  # masks secrets; call it on a text before cutting that text
    outbox: str = ""  # the folder for each turn's files, which is this process's alone


class Launch(Struct, frozen=True):
    argv: tuple[str, ...]
    env: dict[str, str] = {}
    reads: tuple[Source, ...] = ()  # as a spare starts


class Send(Struct, frozen=True):
    data: bytes


class CloseInput(Struct, frozen=True):
    pass


class Log(Struct, frozen=True):
    """Output that belongs in the agent's log."""

    text: str


class Progress(Struct, frozen=True):
    """Shown in `status`, and sent to aX as a processing status when the pace allows."""

    status: str = "working"
    activity: str = ""
    tool_name: str = ""


class ToolCalled(Struct, frozen=True):
    """For the history, unmasked and uncut. A later one with the same id may give more of the input."""

    call_id: str
    name: str
    input: object = None


class ToolEnded(Struct, frozen=True):
    call_id: str
    outcome: Literal["succeeded", "failed", "denied"]
    detail: str = ""


class Denied(Struct, frozen=True):
    """A tool use that `allow_tools` did not cover. `tool` is the entry that would allow it."""

    tool: str
    detail: str = ""


class HostRefused(Struct, frozen=True):
    """A connection that `allow_hosts` did not cover. `host` is the entry that would allow it."""

    host: str


class Question(Struct, frozen=True):
    """A tool call waits for `Adapter.decide`. `call` is all that would run, unmasked and uncut."""

    key: str
    call_id: str
    tool: str
    call: str


class Unasked(Struct, frozen=True):
    """The program has taken a `Question` back."""

    key: str


class Decided(Struct, frozen=True):
    call_id: str
    allowed: bool
    by: str


class Remember(Struct, frozen=True):
    """Opaque text that resumes the conversation; it returns as `Turn.conversation`.

    Empty text forgets the conversation.
    """

    conversation: str


class Estimate(Struct, frozen=True):
    """All that the turn has used since the last `Usage`. It is charged if no `Usage` follows."""

    cost_usd: float
    input_tokens: int = 0
    output_tokens: int = 0
    at_known_rate: bool = False  # else at a high one, which stops no turn


class Rate(Struct, frozen=True):
    """What a model's tokens last cost, in the adapter's own unit. It returns in `Turn.rates`."""

    model: str
    usd_per_unit: float


class Usage(Struct, frozen=True):
    """Added to the turn's totals, so it is never a running total. It replaces the `Estimate`."""

    cost_usd: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0


class Reply(Struct, frozen=True):
    """NO_REPLY posts nothing, and empty text only the turn's files."""

    text: str


class Failure(Struct, frozen=True):
    """For the operator: the reason is never posted."""

    reason: str
    restart: bool = False  # the process cannot be trusted with another turn
    acted: bool = True  # false only where it is known that no tool ran


class Stopped(Struct, frozen=True):
    """The turn ended early: after `Adapter.interrupt`, or by itself at `Turn.budget_usd`."""

    acted: bool = True


class Refusal(Struct, frozen=True):
    """The agent cannot work for now. Its queue waits, and unless it `acted` the turn runs again."""

    cause: PauseCause
    reason: str
    retry_at: float | None = None  # Unix seconds
    acted: bool = False


class ConversationLost(Struct, frozen=True):
    """`Turn.conversation` cannot be resumed and nothing ran: the turn is begun again with `is_afresh`.

    The process stays unless it is retired, since it may hold other conversations.
    """


class Retire(Struct, frozen=True):
    """The process and all that it started must end with this turn, or now if there is none."""


TOO_MUCH_OUTPUT = Failure(f"it printed more than {MAX_REPLY_BYTES >> 20} MiB", restart=True)

Outcome = Reply | Failure | Stopped | Refusal | ConversationLost
Report = (
    Progress
    | ToolCalled
    | ToolEnded
    | Denied
    | HostRefused
    | Question
    | Unasked
    | Decided
    | Remember
    | Estimate
    | Rate
    | Usage
)
Action = Send | CloseInput | Retire | Log | Report | Outcome


class Lifetime(Enum):
    ONE_TURN = auto()  # a process per turn
    STANDBY = auto()  # a process per turn, started ahead
    WHILE_USED = auto()  # started by a turn, ended after `idle_timeout`
    RESIDENT = auto()  # started with the daemon, restarted when it ends


class Adapter(ABC):
    """Actions are carried out in order. The first outcome ends the turn, so it goes last."""

    TAKES_FOLLOW_UPS: ClassVar[bool] = False
    HAS_SPARES: ClassVar[bool] = False

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.acts_at_start = False  # it was seen to, so no spare may be started

    @classmethod
    @abstractmethod
    def lifetime(cls, spec: AgentSpec) -> Lifetime: ...

    @abstractmethod
    def launch(self, turn: Turn | None) -> Launch:
        """How to start the process. `turn` is None only for STANDBY and RESIDENT."""

    def launch_spare(self, budget_usd: float) -> Launch:
        """How to start a process that does nothing until `begin`, and is then quicker than a new one."""
        raise NotImplementedError

    def accepts(self, turn: Turn) -> bool:
        """Whether this process, now between turns, can take `turn`. If not, it is replaced."""
        return True

    @property
    def has_acted(self) -> bool:
        """Whether the latest turn may have run a tool, for one that ends with no outcome of its own."""
        return True

    @abstractmethod
    def begin(self, turn: Turn) -> list[Action]: ...

    @abstractmethod
    def feed(self, data: bytes) -> list[Action]:
        """Take the next piece of stdout, during a turn or between turns."""

    def join(self, follow_up: Turn) -> list[Action]:
        """Add a message to the running turn, whose one outcome then covers it. Nothing, if it is too late."""
        return []

    def decide(self, key: str, *, allow: bool) -> list[Action]:
        """Answer a `Question`."""
        return []

    def interrupt(self) -> list[Action]:
        """Ask for the running turn to end with its `Usage` and `Stopped`. Nothing, if there is no way."""
        return []

    def exited(self, code: int, stderr: str) -> list[Action]:
        """The process has ended. A turn left without an outcome fails, citing `code` and `stderr`."""
        return []


class LineAdapter(Adapter):
    """For programs that print one JSON object per line. Other lines go to the log."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._partial = bytearray()

    @abstractmethod
    def on_object(self, fields: dict[str, Any]) -> list[Action] | None:
        """The actions for one object, or None to log its line."""

    def on_exit(self, code: int, stderr: str) -> list[Action]:
        """As `Adapter.exited`, once the last line has been read."""
        return []

    def feed(self, data: bytes) -> list[Action]:
        complete, newline, rest = data.rpartition(b"\n")
        if len(self._partial) + (data.find(b"\n") if newline else len(data)) > MAX_LINE_BYTES:
            self._partial.clear()
            return [Failure(f"it printed a line over {MAX_LINE_BYTES >> 20} MiB", restart=True)]
        if not newline:
            self._partial += data
            return []
        block = bytes(self._partial) + complete
        self._partial[:] = rest
        return self._on_lines(block)

    def exited(self, code: int, stderr: str) -> list[Action]:
        unfinished = self.feed(b"\n") if self._partial else []
        return unfinished + self.on_exit(code, stderr)

    def _on_lines(self, block: bytes) -> list[Action]:
        actions: list[Action] = []
        noise: list[bytes] = []
        for line in block.split(b"\n") if b"{" in block else [block]:
            fields = decode_object(line)
            try:
                handled = None if fields is None else self.on_object(fields)
            except msgspec.ValidationError:
                handled = None
            if handled is None:
                noise.append(line)
            else:
                actions += handled
        return [Log(decode_text(b"\n".join(noise))), *actions] if noise else actions


def decode_text(data: bytes | bytearray) -> str:
    return data.decode("utf-8-sig", "replace")


def decode_object(line: bytes) -> dict[str, Any] | None:
    """The JSON object on this line, with broken characters replaced; None for anything else."""
    if b"{" not in line:
        return None
    try:
        value = loads(line)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def parse_or[Parsed, Default](value: object, kind: type[Parsed], default: Default) -> Parsed | Default:
    """For side matters such as token counts, whose bad form must not cost the reply beside them."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return default


def encode_line(value: object) -> bytes:
    # ASCII only: raw U+2028 would break a child that splits lines as Python or Node do.
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"
