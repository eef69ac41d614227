"""One agent. It gathers its present facts, and does what `core.schedule` says that they call for."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Container
from functools import partial

from msgspec.structs import replace

from axsupervisor.ax.client import Client
from axsupervisor.ax.errors import Withheld
from axsupervisor.core import admission, explanation, schedule
from axsupervisor.core.admission import Verdict
from axsupervisor.core.audience import depends_on_space
from axsupervisor.core.budget import spent_budget
from axsupervisor.core.config import MODEL_PROTOCOLS, AgentSpec
from axsupervisor.core.facts import AgentFacts
from axsupervisor.core.guardrails import unmatched_senders
from axsupervisor.core.mention import DAEMON_ENDED, Event, Mention, State
from axsupervisor.core.parts import parts_of
from axsupervisor.core.secrets import Secrets
from axsupervisor.core.switches import Gate
from axsupervisor.host import discard
from axsupervisor.host.clock import Clock
from axsupervisor.host.confine.confiner import Confiner
from axsupervisor.host.markers import LocalSwitches, Scan, places_of
from axsupervisor.host.paths import Paths
from axsupervisor.host.process import Processes
from axsupervisor.host.tasks import Tasks
from axsupervisor.relay import attachments
from axsupervisor.relay.control import ControlState, EmergencyStop
from axsupervisor.relay.conversations import Conversations
from axsupervisor.relay.directory import Directory
from axsupervisor.relay.inbox import Inbox
from axsupervisor.relay.intake import Intake, Terms
from axsupervisor.relay.outbox import Outbox
from axsupervisor.relay.session import Session
from axsupervisor.relay.space import Space
from axsupervisor.relay.spool import Spool
from axsupervisor.relay.statuses import Statuses
from axsupervisor.relay.threads import Threads
from axsupervisor.store.store import Store
from axsupervisor.store.switch_log import SwitchLog
from axsupervisor.supervise.attempt import Attempt
from axsupervisor.supervise.briefing import Briefing
from axsupervisor.supervise.crew import Crew
from axsupervisor.supervise.dispatch import Dispatch
from axsupervisor.supervise.guardrails import Guardrails
from axsupervisor.supervise.orders import Orders
from axsupervisor.supervise.outcomes import Outcomes
from axsupervisor.supervise.preparation import Preparation
from axsupervisor.supervise.slots import Slots
from axsupervisor.supervise.switchboard import Switchboard
from axsupervisor.supervise.turn import Cause, Stop
from axsupervisor.supervise.worktrees import Worktrees

_FIRST_CONTROL_WAIT_S = 2.0
_BUSY_CONTROL_S = 0.9
_SOON_S = 0.015  # longer than a quick turn, which then needs one look and not several
_LATELY_S = 1.1
_REFUSED_REPLY_SHOWN_S = 86400
_BLIND = Stop(Cause.ORDER, "aX rejects its login, so its kill switch there cannot be read")


class Agent:
    def __init__(
        self,
        spec: AgentSpec,
        tasks: Tasks,
        on_change: Callable[[Agent, AgentFacts], None],
        *,
        paths: Paths,
        store: Store,
        switch_log: SwitchLog,
        clock: Clock,
        secrets: Secrets,
        processes: Processes,
        confiner: Confiner,
        spool: Spool,
        slots: Slots,
        threads: Threads,
        directory: Directory,
        emergency: EmergencyStop,
        local_switches: LocalSwitches,
        local_names: Container[str],
        host_id: str,
        new_client: Callable[[AgentSpec], Client],
        is_config_changing: Callable[[], bool],
    ) -> None:
        self.name, self.spec = spec.name, spec
        self._tasks, self._on_change = tasks, on_change
        self._paths, self._store, self._clock = paths, store, clock
        self._emergency, self._local_switches, self._local_names = emergency, local_switches, local_names
        self._is_config_changing = is_config_changing
        self.space: Space | None = None
        self.leaving: str | None = None
        self._is_due = self._can_take_work = self._is_killed = self.is_closed = False
        self._soon: asyncio.Handle | None = None
        self._control_wait_ends: float | None = None

        self.record = record = store.reader.agent(spec.name)
        redact, wake = secrets.redact, self.wake
        self.inbox = inbox = Inbox(record, store, clock, redact, self._wake_soon)
        self.session = session = Session(
            spec,
            record,
            tasks=tasks,
            store=store,
            clock=clock,
            new_client=new_client,
            can_take_work=lambda: self._can_take_work and not self._is_killed,
            on_forbidden=lambda: self.control.poll(),
            on_change=wake,
        )
        self.control: ControlState = ControlState(
            session, directory, tasks=tasks, store=store, clock=clock, on_change=self.on_control_change
        )
        self.outbox = outbox = Outbox(
            session,
            self.control,
            inbox,
            tasks=tasks,
            store=store,
            clock=clock,
            spool=spool,
            handoffs=threads.handoffs,
            is_serial=lambda: self.spec.parallel == 1,
            host_id=host_id,
            check_gate=self.check_gate,
            on_change=self._wake_soon,
        )
        self._statuses = Statuses(
            session, inbox, tasks=tasks, clock=clock, redact=redact, check_gate=self.check_gate
        )
        self.intake = Intake(
            session,
            self.control,
            inbox,
            outbox,
            tasks=tasks,
            store=store,
            clock=clock,
            threads=threads,
            directory=directory,
            read_terms=self._read_terms,
            on_queued=self._on_queued,
            obey=lambda *command: self.orders.obey(*command),
            asking=lambda: self.dispatch.asking_in_chat,
            on_withdrawn=lambda mention, verdict: self.dispatch.withdraw(mention, verdict),
            on_change=wake,
        )
        self.switchboard = Switchboard(
            record,
            places_of(spec, paths),
            tasks=tasks,
            store=store,
            switch_log=switch_log,
            clock=clock,
            emergency=emergency,
            look_again=self.read_switches,
        )
        self.guardrails = guardrails = Guardrails(record, store, clock)
        self.crew = Crew(
            spec,
            tasks=tasks,
            paths=paths,
            processes=processes,
            confiner=confiner,
            clock=clock,
            secrets=secrets,
            on_change=self._on_turn_change,
        )
        self._outcomes = Outcomes(
            inbox, outbox, self._statuses, guardrails, redact=redact, on_success=self.crew.restarts.recovered
        )
        self._conversations = conversations = Conversations(
            session, inbox, tasks=tasks, store=store, clock=clock, threads=threads, on_change=wake
        )
        self._worktrees = Worktrees(
            spec.name,
            self.crew,
            conversations,
            tasks=tasks,
            paths=paths,
            clock=clock,
            in_use=lambda: self.attempts,
            on_change=wake,
        )
        new_attempt = partial(
            Attempt,
            tasks=tasks,
            store=store,
            clock=clock,
            inbox=inbox,
            outbox=outbox,
            spool=spool,
            preparation=Preparation(
                self.intake,
                inbox,
                guardrails,
                conversations=conversations,
                threads=threads,
                directory=directory,
            ),
            briefing=Briefing(
                self.intake,
                conversations,
                self._worktrees,
                paths=paths,
                store=store,
                clock=clock,
                directory=directory,
            ),
            guardrails=guardrails,
            outcomes=self._outcomes,
            redact=redact,
            may_begin=self._may_begin,
            budget_left=self._budget_left,
            on_change=self._on_turn_change,
            on_end=lambda attempt: self.dispatch.on_end(attempt),
        )
        self.dispatch: Dispatch = Dispatch(
            inbox,
            conversations,
            self.crew,
            slots=slots,
            clock=clock,
            new_attempt=new_attempt,
            closed_conversations=lambda: self._worktrees.removing,
            on_change=self._on_turn_change,
        )
        self.attempts: dict[str, Attempt] = self.dispatch.attempts
        self.orders: Orders = Orders(
            inbox, conversations, self.dispatch, guardrails, clock=clock, facts=self.facts
        )

    def start(self, scan: Scan) -> None:
        for message_id in self._store.reader.ids_in(self.name, State.RUNNING):
            if (mention := self.inbox.find(message_id)) and mention.state is State.RUNNING:
                self._outcomes.cut_short(mention, DAEMON_ENDED, self.spec, after_crash=True)
        if self.switchboard.recover():
            self._empty(admission.under_switches(self.switchboard.switches) or admission.WAS_DISABLED)
        self.obey(scan)
        self.session.credentials.maintain()
        self.reconcile()

    def close(self) -> None:
        self.is_closed = True
        self._tasks.close()
        self.dispatch.leave_line()
        self.crew.close()

    # What is so

    def facts(self) -> AgentFacts:
        now, spec, record = self._clock.now(), self.spec, self.record
        crew, session, inbox, intake, space = self.crew, self.session, self.inbox, self.intake, self.space
        restarts, identity, refused = crew.restarts, session.identity, inbox.refused
        head = inbox.head() if spec.mode != "event_listener" else None
        dispatch, has_work = self.dispatch, bool(inbox.queued or self.attempts)
        is_starting = bool(inbox.queued) or len(inbox.claimed) > dispatch.begun
        is_next_waiting = has_work and dispatch.next_mention(spec) is None
        return AgentFacts(
            spec=spec,
            now=now.wall,
            gate=self.switchboard.gate,
            switches=self.switchboard.switches,
            is_stopping=crew.is_stopping,
            leaving=self.leaving,
            survivors=crew.survivors,
            git_locks=crew.git_locks,
            is_identified=identity is not None,
            twin=session.twin,
            login_refusal=session.refusal,
            sign_in_trouble=session.trouble,
            is_stream_live=bool(space and space.is_live),
            stream_trouble=space.trouble if space else None,
            is_catching_up=intake.is_catching_up,
            catch_up_trouble=intake.trouble,
            awaits_control=not self.has_tried_control and now.uptime < (self._control_wait_ends or math.inf),
            control_trouble=self.control.trouble,
            unheard_spaces=session.unheard_spaces,
            answered_elsewhere=intake.answered_elsewhere,
            start_trouble=crew.start_trouble,
            awaits_probe=crew.awaits_probe,
            refused_hosts=crew.refused_hosts,
            are_limits_ignored=crew.are_limits_ignored,
            crash_loop=(restarts.streak, restarts.last_reason) if restarts.is_looping else None,
            has_worked=restarts.is_proven,
            starts_ahead=crew.program.starts_ahead,
            awaits_restart=now.uptime < restarts.not_before,
            is_outdated=crew.is_outdated,
            is_worker_leaving=is_next_waiting or not dispatch.has_free_worker(spec),
            has_turn=bool(self.attempts),
            is_occupied=is_next_waiting and bool(self.attempts),
            is_placing=is_next_waiting and any(not each.conversation_id for each in inbox.front(1)),
            questions=tuple((code, asked.question.tool) for code, (_, asked) in dispatch.questions.items()),
            kept_worktrees=self._worktrees.kept,
            failed_turns=self.guardrails.failed_turns,
            has_succeeded=self.guardrails.has_succeeded,
            slow_turn=dispatch.slow_turn,
            dearest_turn=self.guardrails.dearest_turn,
            denied_tool=self.guardrails.denied_tool,
            spent_budget=spent_budget(
                spec, self.guardrails.today().turns + dispatch.uncounted, self._sure_usd()
            ),
            pause=record.pause,
            loop_broken=record.loop_broken,
            unmatched_senders=tuple(unmatched_senders(spec.allow_from, identity, self._local_names))
            if spec.allow_from and identity
            else (),
            queued=inbox.queued,
            is_released=not head or schedule.is_released(spec, head, dispatch.released_at, now.wall),
            unposted=len(self.outbox.posts),
            posting_trouble=self.outbox.trouble or self.outbox.uploads.trouble,
            refused_reply=(refused.message.id, refused.steps[-1].detail)
            if refused and now.wall - refused.steps[-1].at < _REFUSED_REPLY_SHOWN_S
            else None,
            is_store_failing=self._store.is_failing,
            is_config_changing=is_starting and self._is_config_changing(),
            full_host=dispatch.full_host,
        )

    @property
    def has_tried_control(self) -> bool:
        """After a start or a sleep, what is known of aX's switches may be stale."""
        return self.control.was_tried and self._emergency.was_tried

    @property
    def working_on(self) -> list[Attempt]:
        """One that waits for a failing store to record its start is not at work."""
        return [each for each in self.attempts.values() if each.turn.has_begun or not self._store.is_failing]

    @property
    def is_busy(self) -> bool:
        """Whether something of its own may fall due within a second."""
        has_work = self.attempts or self.inbox.queued or self._statuses.has_news or self._worked_lately
        return bool(
            has_work
            or self.crew.start_trouble
            or not self.session.credentials.is_fresh
            or self.crew.restarts.streak
        )

    @property
    def has_settled(self) -> bool:
        """Whether all that it was told to end has ended."""
        is_ending = any(attempt.turn.stopped for attempt in self.attempts.values())
        return self.crew.has_stopped and not is_ending and not self._is_due

    @property
    def _worked_lately(self) -> bool:
        return bool(self.attempts) or self._clock.now().uptime - self.dispatch.worked_at < _LATELY_S

    def _budget_left(self) -> float:
        return self.spec.daily_usd - self._sure_usd()

    def _sure_usd(self) -> float:
        unsure_usd = sum(attempt.turn.unsure_usd for attempt in self.attempts.values())
        return self.guardrails.today().charge.usd - unsure_usd

    # What follows from it

    def wake(self) -> None:
        """Something has changed. Any number of calls lead to one look."""
        if not self._is_due:
            self._is_due = True
            self._tasks.later(0, self.reconcile)

    def _wake_soon(self) -> None:
        """For a change that starts no turn, so that the look holds up no prompt or reply."""
        self._soon = self._soon or self._tasks.later(_SOON_S, self.reconcile)

    def _on_turn_change(self) -> None:
        self.wake() if self.inbox.queued or self._is_killed or self.leaving else self._wake_soon()

    def reconcile(self) -> None:
        if self._soon:
            self._soon.cancel()
        self._is_due, self._soon = False, None
        self._replace_outdated()
        self._limit_control_wait()
        if self.inbox.queued and not self.intake.is_catching_up and self.session.identity:
            self.dispatch.place(self.spec)
        facts = self.facts()
        for attempt in list(self.attempts.values()):
            if not attempt.turn.has_begun and not schedule.may_hand_over(facts):
                attempt.stop(Stop(Cause.ORDER, "it had to wait after all"))
            elif attempt.approvals.open and self.leaving:  # no one should have to wait for an answer
                attempt.stop(Stop(Cause.ORDER, self.leaving))
            elif self.control.is_blind:
                attempt.stop(_BLIND)
        if self.crew.is_vacant and schedule.may_start_ahead(facts):
            self._start_ahead()
        else:
            self.dispatch.advance(facts, self.session.identity)
        if self.space and self.session.is_usable and depends_on_space(self.spec):
            self.space.visibility.poll()
        if schedule.may_keep_spare(facts):
            self.crew.keep_spare(self.session.identity, self._budget_left(), self.spec.parallel)
        self._can_take_work = schedule.can_take_work(facts)
        self.session.keep_beating(is_wanted=self._can_take_work)
        if facts.gate <= Gate.HELD and self.session.is_signed_in:
            self.outbox.resume()
            self._statuses.resume()
        self._on_change(self, facts)

    def _replace_outdated(self) -> None:
        if self.attempts or not (self.crew.is_outdated or self.leaving):
            return
        self.crew.stop()
        if self.crew.is_vacant and not self.leaving:
            self.crew.renew(self.spec)
            self.guardrails.denied_tool = None

    def _limit_control_wait(self) -> None:
        if self.has_tried_control:
            self._control_wait_ends = None
        elif self._control_wait_ends is None and self.session.is_signed_in:
            self._control_wait_ends = self._clock.now().uptime + _FIRST_CONTROL_WAIT_S
            self._tasks.later(_FIRST_CONTROL_WAIT_S + 0.01, self.wake)

    def _start_ahead(self) -> None:
        self.read_switches()
        if self.switchboard.gate <= Gate.HELD:
            self.crew.workers[0].start_ahead(self.session.identity)
        self.wake()

    def _may_begin(self, attempt: Attempt) -> bool:
        self.read_switches()
        is_current = attempt in self.attempts.values() and attempt.spec is self.spec
        if may_begin := is_current and schedule.may_hand_over(self.facts()):
            self._statuses.working(attempt.mentions[-1], attempt.turn.progress)
        return may_begin

    @property
    def has_upkeep(self) -> bool:
        """Whether it needs a tick though it has no work."""
        return not self.crew.is_vacant or self._worktrees.is_sweep_due

    def tick(self) -> None:
        if self._worked_lately and self._clock.now().uptime - self.control.asked_at >= _BUSY_CONTROL_S:
            self.control.poll()
        self.session.tick()
        self.crew.tick()
        is_for_people = self.spec.protocol in MODEL_PROTOCOLS
        self._statuses.tick(lambda: explanation.told_to_askers(self.facts()), is_for_people=is_for_people)
        if self._worktrees.is_sweep_due and schedule.may_run_errands(self.facts()):
            self._worktrees.sweep()
        for attempt in self.attempts.values():
            if attempt.turn.has_begun:
                self._statuses.working(attempt.mentions[-1], attempt.turn.progress)
                attempt.recorder.still_running()
        self.reconcile()

    # Switches

    def read_switches(self) -> None:
        self.obey(self._local_switches.scan())

    def check_gate(self) -> None:
        """Before anything is sent in its name. Raises Withheld."""
        self.read_switches()
        if self.switchboard.gate > Gate.HELD:
            raise Withheld

    def on_control_change(self) -> None:
        self.obey(None)
        self.wake()

    def kill_if_off(self, scan: Scan | None) -> None:
        """Signals and nothing else, so that no agent's kill waits for another's bookkeeping."""
        was_killed, self._is_killed = self._is_killed, self.switchboard.look(scan) > Gate.HELD
        if self._is_killed and not was_killed:
            self.crew.kill([each.mention.message.id for each in self.attempts.values()])
            self._worktrees.sweeping.cancel()
            self.outbox.pause()

    def obey(self, scan: Scan | None) -> None:
        self.kill_if_off(scan)
        if not self.switchboard.commit():
            return
        self.wake()
        if self._is_killed:
            verdict = admission.under_switches(self.switchboard.switches)
            for attempt in list(self.attempts.values()):
                self.crew.last_stop.dropped += bool(verdict and not attempt.turn.has_begun)
                attempt.on_kill(verdict)
            if verdict:
                self._empty(verdict)

    def _empty(self, verdict: Verdict) -> None:
        self.crew.last_stop.dropped += self.outbox.empty(verdict) + self.inbox.empty(verdict)
        if not self.crew.program.starts_ahead:  # only a turn could end its crash loop, and none is left
            self.crew.restarts.recovered()
        self._store.durable()  # now, or a crash could replay them

    # Mentions

    def _read_terms(self, is_live: bool) -> Terms:
        self.read_switches()
        is_guarded = self.spec.allow_from is not None or self.intake.is_public
        return Terms(
            self.spec,
            not (is_guarded and self._is_config_changing()),
            self.switchboard.switches,
            self.switchboard.off_times(is_live=is_live),
            lambda: schedule.listens_live(self.facts()),
        )

    def _on_queued(self, mention: Mention) -> None:
        self.wake()
        self._statuses.queued(mention)
        if not mention.message.author.is_agent:
            self.guardrails.heard_a_person()

    # The operator's orders

    def configure(self, spec: AgentSpec) -> None:
        if spec != self.spec:
            self.spec, self.switchboard.places = spec, places_of(spec, self._paths)
            self.crew.configure(spec)
        self.session.configure(spec)
        self.wake()

    def restart(self) -> None:
        """Once its running turn has ended."""
        self.crew.is_outdated = True
        self.guardrails.resume()
        self.intake.forget_elsewhere()
        self.session.resume()
        self.wake()

    def leave(self, why: str) -> None:
        """It finishes its running turn, ends its processes, and takes no more work."""
        self.leaving = self.leaving or why
        self.wake()

    def interrupt(self, why: str) -> None:
        self.dispatch.stop_all(Stop(Cause.ORDER, why))

    def forget(self, conversation_id: str) -> None:
        """Its program starts that conversation afresh, and its files go."""
        self._store.forget_conversation(self.name, conversation_id)
        self._conversations.forget(conversation_id)
        self.crew.forget(conversation_id)
        with contextlib.suppress(OSError):  # they go with age, then
            discard.discard(attachments.folder_of(self._paths, self.name, conversation_id))

    def release_queue(self) -> None:
        self.dispatch.released_at = self._clock.now().wall
        self.guardrails.resume()
        self.wake()

    def retry(self, mention: Mention, by: str) -> None:
        if mention.state is State.UNDELIVERED:
            parts = parts_of(mention.kept_reply, mention, mention.files)
            self.inbox.move(mention, Event.RETRY, f"retried by {by}; the kept reply is posted again")
            self.outbox.reply(mention, parts)
            return
        if mention.state is State.PARKED:
            self.guardrails.heard_a_person()
        mention.by_operator = True  # which counts as a person speaking
        mention.lineage = mention.lineage and replace(mention.lineage, hops=0)
        self.inbox.move(mention, Event.RETRY, f"retried by {by}")
        self._statuses.queued(mention)
