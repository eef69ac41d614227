"""Takes in what one agent's space says: new mentions, edits and deletions, and the agent's own answers.

Whatever it cannot store makes it lose track, and a catch-up then finds that again.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from axsupervisor.ax.wire import Row, parse_time
from axsupervisor.core import admission
from axsupervisor.core.admission import Verdict
from axsupervisor.core.chat_commands import (
    Command,
    follows_question,
    is_approver,
    parse_command,
    plain_answer,
)
from axsupervisor.core.config import AgentSpec
from axsupervisor.core.cursor import Cursor
from axsupervisor.core.mention import Event, Mention, State
from axsupervisor.core.model import Identity, Message, Moment
from axsupervisor.core.replies import reply_parts
from axsupervisor.core.routing import is_addressed, ping_token
from axsupervisor.core.switches import OffTimes, Switch
from axsupervisor.host.clock import Clock
from axsupervisor.host.tasks import Routine, Tasks
from axsupervisor.relay.control import ControlState
from axsupervisor.relay.directory import Directory
from axsupervisor.relay.inbox import Inbox
from axsupervisor.relay.outbox import Outbox
from axsupervisor.relay.restored import park_restored_queue, predates_restore
from axsupervisor.relay.session import Session
from axsupervisor.relay.task_desk import TaskDesk
from axsupervisor.relay.threads import Threads
from axsupervisor.relay.visibility import Visibility
from axsupervisor.store.store import Store

_MAX_DOUBTS = 200
_CONTROL_WAIT_S = 2.0
_ELSEWHERE_S = 3600


class Terms(NamedTuple):
    """What decides a mention's admission, read afresh for each."""

    spec: AgentSpec
    is_spec_final: bool  # false while a saved config is being read, when the check at a turn's start decides
    switches: tuple[Switch, ...]
    off_times: OffTimes
    listens_live: Callable[[], bool]


class Intake:
    def __init__(
        self,
        session: Session,
        control: ControlState,
        inbox: Inbox,
        outbox: Outbox,
        *,
        tasks: Tasks,
        store: Store,
        clock: Clock,
        threads: Threads,
        directory: Directory,
        read_terms: Callable[[bool], Terms],
        on_queued: Callable[[Mention], None],
        obey: Callable[[Command, Message, Identity, bool], str],
        asking: Callable[[], Mapping[str, Mention]],
        on_withdrawn: Callable[[Mention, Verdict], None],
        on_change: Callable[[], None],
    ) -> None:
        """`read_terms` is told whether the message is live. `on_withdrawn` is for a claimed mention.

        `asking` gives the mention of each question that waits in chat, by its code.
        """
        self.session = session
        self.control = control
        self.outbox = outbox
        self.task_desk = TaskDesk(session, control, inbox, store=store, clock=clock, directory=directory)
        self._record = session.record
        self._inbox = inbox
        self._tasks = tasks
        self._store = store
        self._clock = clock
        self._threads = threads
        self._directory = directory
        self._read_terms = read_terms
        self._on_queued = on_queued
        self._obey = obey
        self.asking = asking
        self._on_withdrawn = on_withdrawn
        self._on_change = on_change
        self._doubts: list[Message] = []
        self._settling = Routine(tasks, self._settle_doubts)
        self._started_at = clock.now().ax
        self._elsewhere: tuple[str, float] | None = None
        self._has_old_queue = bool(inbox.queued)  # aX may hold answers to it that the store does not know
        self._keeps_order = True
        self.on_lost_track: Callable[[], None] = lambda: None
        self.visibility: Visibility | None = None  # of its space, once it is in one
        self.heard_since = 0  # it was offered every live event after this one, by `Threads.heard_as`
        self.heard_edits_after = store.last_position
        self.has_listed = False
        self.trouble: str | None = None

    @property
    def is_catching_up(self) -> bool:
        """Whether its queue must wait, since older mentions or existing answers may be about to turn up."""
        return self._keeps_order or (self._has_old_queue and not self.has_listed)

    @property
    def is_public(self) -> bool | None:
        return self.visibility.is_public if self.visibility else None

    @property
    def has_open_mentions(self) -> bool:
        return bool(self._doubts or self._inbox.queued or self._inbox.claimed)

    @property
    def answered_elsewhere(self) -> str | None:
        if self._elsewhere and self._clock.now().uptime - self._elsewhere[1] < _ELSEWHERE_S:
            return self._elsewhere[0]
        return None

    def forget_elsewhere(self) -> None:
        self._elsewhere, self._started_at = None, self._clock.now().ax

    # Catching up

    def cursor(self, now: Moment) -> Cursor:
        # Where aX's time is in doubt, a first cursor errs early: a late one would lose mentions for good.
        first_seen = (self._record.first_seen or now.wall) - self._clock.server.excess_s
        return self._record.cursor or Cursor.first(first_seen, now)

    def fell_behind(self, *, keeps_order: bool) -> None:
        self._keeps_order |= keeps_order
        self.heard_edits_after = self._store.last_position
        self._on_change()

    def listing_failed(self, trouble: str | None) -> None:
        """Live mentions stop waiting for older ones."""
        self._keeps_order, self.trouble = False, trouble
        self._on_change()

    def listed(self, cursor: Cursor, *, is_current: bool) -> None:
        if not self._doubts:
            self._record.cursor = cursor
            self._store.save_agent(self._record)
        if not self.has_listed:
            park_restored_queue(self.session.name, self._inbox, self._store, self._clock.now())
        self._keeps_order &= not is_current
        self.has_listed, self.trouble = True, None
        self._on_change()

    def _lose_track(self) -> None:
        self.heard_since = self._threads.heard_count
        self.on_lost_track()

    # Messages

    def is_news(self, message: Message) -> bool:
        identity = self.session.identity
        return bool(identity and admission.could_wake(message, identity) and not self._inbox.has(message.id))

    def hear_live(self, message: Message) -> None:
        try:
            if self._store.is_backlogged or len(self._doubts) >= _MAX_DOUBTS:
                self._lose_track()
            elif self.is_news(message):
                if self._doubts or self._is_ahead_of_control(message):
                    self._doubts.append(message)
                    self._settling.start()
                else:
                    self._admit(message, is_live=True)
        except Exception as error:
            self._lose_track()
            self._tasks.on_error(error)

    def hear_listed(self, message: Message, *, is_answered: bool) -> None:
        if self.is_news(message):
            self._admit(message, is_live=False, is_answered=is_answered)

    def _is_ahead_of_control(self, message: Message) -> bool:
        """aX leaves a disabled agent out of `mentions`, so an event can be newer than the last poll."""
        control, identity = self._record.control, self.session.identity
        is_named = bool(identity and is_addressed(message, identity))
        return is_named == (control.disabled or control.locked_out) or control.is_over(self._clock.now().ax)

    async def _settle_doubts(self) -> None:
        await asyncio.wait([self.control.read()], timeout=_CONTROL_WAIT_S)
        doubts, self._doubts = self._doubts, []
        try:
            for message in filter(self.is_news, doubts):
                self._admit(message, is_live=True)
        except Exception:
            self._lose_track()
            raise

    def _admit(self, message: Message, *, is_live: bool, is_answered: bool = False) -> None:
        if not (identity := self.session.identity):
            return
        terms, now = self._read_terms(is_live), self._clock.now()
        age_s = 0.0 if is_live else self.cursor(now).age_s(message.sent_at, now)
        verdict = admission.ALREADY_ANSWERED if is_answered else self._judge(message, identity, terms, age_s)
        if verdict.event is Event.ADMIT and not is_live and predates_restore(message, self._store, now):
            verdict = admission.RESTORED
        mention = Mention(self.session.name, message, was_listed=not is_live)
        if message.wake:
            mention.origin, verdict = "task", self.task_desk.admit(message, verdict)
        self._inbox.move(mention, *verdict)
        if verdict is admission.COMMAND and (command := self._command_in(message, terms.spec, identity)):
            answer = self._obey(command, message, identity, is_live)
            self.outbox.reply(mention, reply_parts(answer, to_person=True))
        elif verdict.event is Event.REPLY:
            self.outbox.reply(mention, [ping_token(message.content) or ""])
        elif verdict.event is Event.ADMIT:
            self._on_queued(mention)

    def _judge(self, message: Message, identity: Identity, terms: Terms, age_s: float) -> Verdict:
        if verdict := admission.on_hearing(message, identity, terms.switches, terms.off_times):
            return verdict
        if message.wake:  # it names no one, so allow_from is asked once its task has been read
            return admission.as_work(message, age_s, terms.spec, self._inbox.queued, terms.listens_live)
        command = self._command_in(message, terms.spec, identity)
        if command and command.is_answer and is_approver(message.author, terms.spec.approvers, identity):
            return admission.COMMAND
        if (terms.is_spec_final or command) and (verdict := self._by_policy(terms.spec, identity, message)):
            return verdict
        if command:
            return admission.COMMAND
        if self._threads.pings.is_answer(message, identity.agent_id):
            return admission.PING_ANSWER
        return admission.as_work(message, age_s, terms.spec, self._inbox.queued, terms.listens_live)

    def _command_in(self, message: Message, spec: AgentSpec, identity: Identity) -> Command | None:
        command = parse_command(message) if spec.chat_commands or spec.approvers else None
        if not command and is_approver(message.author, spec.approvers, identity):
            command = self._answer_without_code(message)
        if (
            command
            and command.handle in (None, identity.handle)
            and (spec.chat_commands or command.is_answer)
        ):
            return command
        return None

    def _answer_without_code(self, message: Message) -> Command | None:
        """Queued, it would wait behind the very turn that it answers, until the question's time ran out."""
        if not (answer := plain_answer(message)):
            return None
        lineage = self._threads.known_lineage(message)
        thread_id = lineage.thread_id if lineage else None
        return answer if follows_question(message, thread_id, self.asking().values()) else None

    def admits(self, spec: AgentSpec, identity: Identity, message: Message) -> bool:
        """Whether its words may reach the agent. A space that may be public counts as such."""
        is_public = self.is_public is not False
        return not admission.by_policy(message, spec, identity, self._directory.sessions, is_public=is_public)

    def _by_policy(self, spec: AgentSpec, identity: Identity, message: Message) -> Verdict | None:
        return admission.by_policy(
            message, spec, identity, self._directory.sessions, is_public=bool(self.is_public)
        )

    def own_answer_listed(self, row: Row) -> bool:
        """Whether it answers a mention that is not stored, and which the listing may come to yet."""
        if row.host not in (None, self.outbox.host_id) and parse_time(row.created_at) > self._started_at:
            self._elsewhere = row.parent_id or row.id, self._clock.now().uptime
            self._on_change()
        if not row.parent_id or row.kind not in (None, "reply"):
            return False
        if not self._inbox.has(row.parent_id):
            return True
        mention = self._inbox.find(row.parent_id) if self._inbox.queued else None
        if mention and self._is_waiting(mention) and admission.is_answer(mention, row.kind):
            self._inbox.move(mention, *admission.ALREADY_ANSWERED)
        return False

    def _is_waiting(self, mention: Mention) -> bool:
        return mention.state is State.QUEUED and not self._inbox.is_claimed(mention)

    def edited(self, message_id: str, content: str) -> None:
        self._doubts = [
            replace(each, content=content) if each.id == message_id else each for each in self._doubts
        ]
        mention, identity = self._inbox.find(message_id), self.session.identity
        if mention and identity and mention.state is State.QUEUED and content != mention.message.content:
            if verdict := admission.after_edit(mention.message, content, identity):
                self._withdraw(mention, verdict)
            else:
                self._inbox.rewrite(mention, replace(mention.message, content=content))

    def deleted(self, message_id: str) -> None:
        self._doubts = [each for each in self._doubts if each.id != message_id]
        if (mention := self._inbox.find(message_id)) and mention.state in (State.QUEUED, State.RUNNING):
            self._withdraw(mention, admission.DELETED)

    def _withdraw(self, mention: Mention, verdict: Verdict) -> None:
        if self._inbox.is_claimed(mention):
            self._on_withdrawn(mention, verdict)
        else:
            self._inbox.move(mention, *verdict)
