"""One agent's turns: which mention goes next, to which worker, and which messages join a running turn."""

import math
from collections.abc import Callable

from axsupervisor.core import schedule, turn_order
from axsupervisor.core.admission import Verdict
from axsupervisor.core.config import AgentSpec
from axsupervisor.core.facts import AgentFacts
from axsupervisor.core.mention import Mention, State
from axsupervisor.core.model import Identity
from axsupervisor.host.clock import Clock
from axsupervisor.relay.conversations import Conversations
from axsupervisor.relay.inbox import FRONT, Inbox
from axsupervisor.supervise.approvals import Asked
from axsupervisor.supervise.attempt import Attempt
from axsupervisor.supervise.crew import Crew
from axsupervisor.supervise.slots import Slot, Slots
from axsupervisor.supervise.turn import Cause, Stop
from axsupervisor.supervise.worker import Worker

_REMEMBERED_ASKERS = 1000


class Dispatch:
    def __init__(
        self,
        inbox: Inbox,
        conversations: Conversations,
        crew: Crew,
        *,
        slots: Slots,
        clock: Clock,
        new_attempt: Callable[[Mention, Worker, Slot, AgentSpec, Identity], Attempt],
        closed_conversations: Callable[[], tuple[str, ...]],
        on_change: Callable[[], None],
    ) -> None:
        self._inbox = inbox
        self._conversations = conversations
        self._crew = crew
        self._slots = slots
        self._clock = clock
        self._new_attempt = new_attempt
        self._closed_conversations = closed_conversations
        self._on_change = on_change
        self.attempts: dict[str, Attempt] = {}  # by conversation
        self._served: dict[str, float] = {}  # when each asker last got a worker
        self.released_at = 0.0  # by the operator's `wake`
        self.worked_at = -math.inf

    # What is so

    @property
    def full_host(self) -> int | None:
        return None if self._slots.has_room_for(self._on_change) else self._slots.limit

    @property
    def questions(self) -> dict[str, tuple[Attempt, Asked]]:
        return {
            code: (each, asked)
            for each in self.attempts.values()
            for code, asked in each.approvals.open.items()
        }

    @property
    def asking_in_chat(self) -> dict[str, Mention]:
        return {code: asked.mention for code, (_, asked) in self.questions.items() if asked.is_in_chat}

    @property
    def uncounted(self) -> int:
        """Turns that are being prepared, and will count against today's."""
        return sum(each.mention.state is State.QUEUED for each in self.attempts.values())

    @property
    def slow_turn(self) -> str | None:
        """The mention of one that has used half of its time."""
        slow = (
            each for each in self.attempts.values() if each.turn.time_left_s <= each.spec.turn_timeout / 2
        )
        return next((each.mention.message.id for each in slow), None)

    @property
    def begun(self) -> int:
        """How many mentions have been handed over."""
        return sum(len(each.mentions) for each in self.attempts.values() if each.turn.has_begun)

    def attempt_with(self, message_id: str) -> Attempt | None:
        return next((each for each in self.attempts.values() if message_id in each.claimed), None)

    def next_mention(self, spec: AgentSpec) -> Mention | None:
        if not self._inbox.queued or len(self.attempts) >= spec.parallel:
            return None
        running = [each.mention for each in self.attempts.values()]
        closed = *self._closed_conversations(), *self._crew.closing
        return turn_order.next_mention(self._due(spec), running, closed, self._served)

    def has_free_worker(self, spec: AgentSpec) -> bool:
        return self._crew.has_free_worker([each.worker for each in self.attempts.values()], spec.parallel)

    def _due(self, spec: AgentSpec) -> list[Mention]:
        looks_ahead = spec.parallel > 1 or any(each.takes_follow_ups for each in self.attempts.values())
        front = self._inbox.front(FRONT if looks_ahead else 1)
        if spec.mode == "event_listener":
            return front
        now = self._clock.now().wall
        return [each for each in front if schedule.is_released(spec, each, self.released_at, now)]

    # What follows from it

    def place(self, spec: AgentSpec) -> None:
        """Find the conversations of the mentions that may go next, once no older one can turn up."""
        self._conversations.place(self._due(spec), spec.conversation_idle, self.attempts)

    def advance(self, facts: AgentFacts, identity: Identity | None) -> None:
        spec, wait = facts.spec, schedule.why_wait(facts)
        if facts.queued and schedule.may_join(facts):
            for attempt in self.attempts.values():
                if attempt.takes_follow_ups and (
                    later := turn_order.follow_up(self._due(spec), attempt.mention)
                ):
                    attempt.join(later)
        if wait is schedule.Wait.HOST_FULL and facts.queued:
            self._slots.line_up(self._on_change)
            return
        if wait is None and identity and (mention := self.next_mention(spec)):
            self._start(mention, spec, identity)
        self.leave_line()

    def _start(self, mention: Mention, spec: AgentSpec, identity: Identity) -> None:
        taken = [each.worker for each in self.attempts.values()]
        is_new = mention.conversation_id == mention.message.id and not mention.attempt
        worker = self._crew.worker_for(mention.conversation_id, taken, spec.parallel, is_new=is_new)
        self.attempts[mention.conversation_id] = self._new_attempt(
            mention, worker, Slot(self._slots), spec, identity
        )
        if spec.parallel > 1:
            self._served.pop(mention.message.author.id, None)
            self._served[mention.message.author.id] = self._clock.now().uptime
            if len(self._served) > _REMEMBERED_ASKERS:
                del self._served[next(iter(self._served))]
            self._on_change()  # another worker may be free

    def on_end(self, attempt: Attempt) -> None:
        del self.attempts[attempt.mention.conversation_id]
        now = self._clock.now()
        self.worked_at = now.uptime
        self._conversations.touch(attempt.mention.conversation_id, now.ax)
        self._on_change()

    def leave_line(self) -> None:
        self._slots.leave_line(self._on_change)

    # Ends from outside

    def stop_all(self, stop: Stop) -> None:
        for attempt in list(self.attempts.values()):
            attempt.stop(stop)

    def withdraw(self, mention: Mention, verdict: Verdict) -> None:
        """Of one that is claimed."""
        if attempt := self.attempt_with(mention.message.id):
            attempt.withdraw(mention, Stop(Cause.WITHDRAWN, verdict.detail))
