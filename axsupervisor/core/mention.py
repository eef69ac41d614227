"""One agent's handling of one mention, and the table of its states.

Invariants:
- RUNNING is entered only from QUEUED, and left for QUEUED only by PUT_BACK.
- A settled mention never changes. Any other that has ended changes only by the operator's RETRY.
"""

from enum import Enum, StrEnum, auto
from typing import Literal

from msgspec import Struct

from axsupervisor.core.model import Lineage, Message
from axsupervisor.core.outgoing import OutgoingFile

type Origin = Literal["chat", "task", "ask"]

DAEMON_ENDED = "the daemon ended during the turn"


class State(StrEnum):
    NEW = "new"  # heard, and not yet stored
    QUEUED = "queued"
    RUNNING = "running"
    POSTING = "posting"
    ANSWERED = "answered"
    SKIPPED = "skipped"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    EXPIRED = "expired"
    DROPPED = "dropped"
    PARKED = "parked"
    UNDELIVERED = "undelivered"


class Event(Enum):
    ADMIT = auto()
    START = auto()
    PUT_BACK = auto()
    REPLY = auto()
    POSTED = auto()
    SKIP = auto()
    FAIL = auto()
    CUT_SHORT = auto()
    EXPIRE = auto()
    DROP = auto()
    PARK = auto()  # set aside for the operator to decide
    RETRY = auto()


OPEN = (State.QUEUED, State.RUNNING, State.POSTING)
SETTLED = (State.ANSWERED, State.SKIPPED)
RETRYABLE = tuple(state for state in State if state not in (State.NEW, *OPEN, *SETTLED))

_NOT_RUN = {Event.SKIP: State.SKIPPED, Event.DROP: State.DROPPED, Event.PARK: State.PARKED}
_RUN_AGAIN = {Event.RETRY: State.QUEUED}
# An event that a state does not list is a fault in the daemon.
TABLE: dict[State, dict[Event, State]] = {
    State.NEW: {
        Event.ADMIT: State.QUEUED,
        Event.REPLY: State.POSTING,
        Event.EXPIRE: State.EXPIRED,
        **_NOT_RUN,
    },
    State.QUEUED: {Event.START: State.RUNNING, Event.FAIL: State.FAILED, **_NOT_RUN},
    State.RUNNING: {
        Event.PUT_BACK: State.QUEUED,
        Event.REPLY: State.POSTING,
        Event.FAIL: State.FAILED,
        Event.CUT_SHORT: State.INTERRUPTED,
        **_NOT_RUN,
    },
    State.POSTING: {Event.POSTED: State.ANSWERED, Event.DROP: State.DROPPED, Event.PARK: State.UNDELIVERED},
    State.ANSWERED: {},
    State.SKIPPED: {},
    State.FAILED: _RUN_AGAIN,
    State.INTERRUPTED: _RUN_AGAIN,
    State.EXPIRED: _RUN_AGAIN,
    State.DROPPED: _RUN_AGAIN,
    State.PARKED: _RUN_AGAIN,
    State.UNDELIVERED: {Event.RETRY: State.POSTING},
}


class Step(Struct, frozen=True):
    at: float
    what: str
    detail: str = ""


class Charge(Struct, frozen=True):
    usd: float = 0.0
    estimated_usd: float = 0.0  # the part of `usd` that the agent's program never confirmed
    input_tokens: int = 0
    output_tokens: int = 0

    def plus(self, other: Charge, sign: int = 1) -> Charge:
        return Charge(
            round(self.usd + sign * other.usd, 9),
            round(self.estimated_usd + sign * other.estimated_usd, 9),
            self.input_tokens + sign * other.input_tokens,
            self.output_tokens + sign * other.output_tokens,
        )


class Mention(Struct, eq=False):
    agent: str
    message: Message
    state: State = State.NEW
    position: int = 0  # in the store, by arrival
    rank: float = 0.0  # the queue's order
    excerpt: str = ""  # all of its text that is kept once it is settled
    queued_at: float = 0.0
    attempt: int = 0
    lineage: Lineage | None = None
    conversation_id: str = ""  # set as it nears the head of the queue
    origin: Origin = "chat"
    by_operator: bool = False  # retried by hand, which counts as a person asking
    was_listed: bool = False  # found by catch-up, not heard live
    charge: Charge = Charge()
    post_id: str = ""  # chosen as a turn starts, for whichever of its reply and its notice gets posted
    kept_reply: str = ""  # one that could not be posted
    files: tuple[OutgoingFile, ...] = ()  # of its reply
    steps: list[Step] = []

    @property
    def is_posted(self) -> bool:
        """Whether its answer goes to aX. That of an `ask` does if it names a channel."""
        return self.origin != "ask" or bool(self.message.channel)

    @property
    def has_row(self) -> bool:
        """Whether aX has a message with its id. A new task's wake has the task's."""
        wake = self.message.wake
        return wake.task_id != self.message.id if wake else self.origin == "chat"

    @property
    def counts_as_an_agents(self) -> bool:
        """For the loop breaker. aX does not say who nudged a task."""
        wake = self.message.wake
        return self.message.author.is_agent or bool(wake and wake.cause != "assignment")


class PostKind(StrEnum):
    REPLY = "reply"
    NOTICE = "notice"  # tells a person that their turn failed
    QUESTION = "question"  # never stored, since a restart withdraws it
    ERROR_STATUS = "error_status"  # tells an agent, without waking it


class Post(Struct, eq=False):
    """Something owed to aX for a mention."""

    mention: Mention
    kind: PostKind
    parts: dict[str, str]  # unposted text, in order, by the "POST:PART" key that identifies it in aX
    maybe_sent: bool = False

    @property
    def files(self) -> tuple[OutgoingFile, ...]:
        return self.mention.files if self.kind is PostKind.REPLY else ()

    @property
    def awaits_upload(self) -> bool:
        return any(file.is_waiting for file in self.files)
