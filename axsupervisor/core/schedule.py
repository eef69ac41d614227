"""Whether an agent's next turn starts, or why it waits. The scheduler, `status` and `why` all ask here."""

from collections.abc import Iterator
from enum import Enum, auto

from axsupervisor.core.config import AgentSpec
from axsupervisor.core.facts import AgentFacts
from axsupervisor.core.mention import Mention
from axsupervisor.core.switches import Gate

MAX_UNPOSTED = 200  # past this no turn starts: its answer could not be delivered either


class Wait(Enum):
    STOPPING = auto()
    DISABLED = auto()
    SWITCH_UNCLEAR = auto()
    NEEDS_LOGIN = auto()
    CANNOT_START = auto()
    CRASH_LOOP = auto()
    LOGGED_OUT = auto()
    BUDGET_SPENT = auto()
    USAGE_LIMIT = auto()
    MODEL_UNAVAILABLE = auto()
    HELD = auto()
    LEAVING = auto()
    STORE_FAILING = auto()
    CONNECTING = auto()
    CONFIG_CHANGING = auto()
    RESTARTING = auto()
    OWN_TURN = auto()
    NOT_RELEASED = auto()
    OUTBOX_FULL = auto()
    CATCHING_UP = auto()
    PLACING = auto()
    LAST_PROCESS = auto()
    HOST_FULL = auto()


_PAUSES = {
    "logged_out": Wait.LOGGED_OUT,
    "usage_limit": Wait.USAGE_LIMIT,
    "model_unavailable": Wait.MODEL_UNAVAILABLE,
}
_SWITCHES = {Gate.DISABLED: Wait.DISABLED, Gate.BLOCKED: Wait.SWITCH_UNCLEAR}
_UNABLE = frozenset({*_SWITCHES.values(), Wait.NEEDS_LOGIN, Wait.CANNOT_START, Wait.LEAVING})
_NOT_LISTENING = frozenset({Wait.HELD, Wait.BUDGET_SPENT, Wait.OUTBOX_FULL, *_PAUSES.values()})
_OUT_OF_ACTION = _NOT_LISTENING | {
    Wait.DISABLED,
    Wait.NEEDS_LOGIN,
    Wait.CANNOT_START,
    Wait.CRASH_LOOP,
    Wait.STORE_FAILING,
}
_NO_WORKER = frozenset({Wait.OWN_TURN, Wait.LAST_PROCESS, Wait.HOST_FULL, Wait.PLACING})
# What can come up between claiming a mention and handing it over. The rest would count the turn itself.
_UNDO_A_CLAIM = frozenset(
    {*_SWITCHES.values(), Wait.STOPPING, Wait.HELD, Wait.LEAVING, Wait.CONFIG_CHANGING, Wait.RESTARTING}
)


def waits(facts: AgentFacts) -> Iterator[Wait]:
    """Every reason to wait, causes before their symptoms. With none, a queued mention starts."""
    if facts.is_stopping or (facts.survivors and facts.gate > Gate.HELD):
        yield Wait.STOPPING
    if facts.gate > Gate.HELD:
        yield _SWITCHES[facts.gate]
    if facts.login_refusal or facts.twin:
        yield Wait.NEEDS_LOGIN
    if facts.start_trouble:
        yield Wait.CANNOT_START
    # A process that starts only for a turn has no other way to prove itself.
    if facts.crash_loop and (facts.starts_ahead or facts.awaits_restart):
        yield Wait.CRASH_LOOP
    if facts.spent_budget:
        yield Wait.BUDGET_SPENT
    if facts.pause and facts.now < facts.pause.until:
        yield _PAUSES[facts.pause.cause]
    if facts.gate is Gate.HELD:
        yield Wait.HELD
    if facts.leaving:
        yield Wait.LEAVING
    if facts.is_store_failing:
        yield Wait.STORE_FAILING
    if not facts.is_identified or facts.awaits_control or facts.awaits_probe:
        yield Wait.CONNECTING
    if facts.is_config_changing:
        yield Wait.CONFIG_CHANGING
    if facts.is_outdated or facts.awaits_restart:
        yield Wait.RESTARTING
    if facts.is_occupied:
        yield Wait.OWN_TURN
    if not facts.is_released:
        yield Wait.NOT_RELEASED
    if facts.unposted >= MAX_UNPOSTED:
        yield Wait.OUTBOX_FULL
    if facts.is_catching_up:
        yield Wait.CATCHING_UP
    if facts.is_placing:
        yield Wait.PLACING
    if facts.is_worker_leaving:
        yield Wait.LAST_PROCESS
    if facts.full_host:
        yield Wait.HOST_FULL


def why_wait(facts: AgentFacts) -> Wait | None:
    return next(waits(facts), None)


def may_hand_over(facts: AgentFacts) -> bool:
    """The last check, for a mention that is claimed and prepared."""
    return _UNDO_A_CLAIM.isdisjoint(waits(facts))


def may_join(facts: AgentFacts) -> bool:
    """For a follow-up, which needs no worker of its own."""
    return facts.has_turn and _NO_WORKER.issuperset(waits(facts))


def can_take_work(facts: AgentFacts) -> bool:
    """Now or later, with no one's help but for lifting a hold."""
    return facts.is_identified and not facts.crash_loop and _UNABLE.isdisjoint(waits(facts))


def listens_live(facts: AgentFacts) -> bool:
    is_listener = facts.spec.mode == "event_listener"
    return is_listener and can_take_work(facts) and _NOT_LISTENING.isdisjoint(waits(facts))


def is_out_of_action(facts: AgentFacts) -> bool:
    """Whether its queue waits for more than its turn, or a restart."""
    cannot_connect = not facts.is_identified and facts.sign_in_trouble is not None
    return cannot_connect or not _OUT_OF_ACTION.isdisjoint(waits(facts))


def may_start_ahead(facts: AgentFacts) -> bool:
    """For a process that waits for its turns."""
    is_due = facts.starts_ahead and facts.is_identified and not facts.awaits_restart
    must_wait = facts.awaits_control or facts.awaits_probe or facts.is_stopping
    return is_due and not must_wait and _UNABLE.isdisjoint(waits(facts))


def may_run_errands(facts: AgentFacts) -> bool:
    return can_take_work(facts) and not (facts.awaits_control or facts.awaits_probe or facts.is_stopping)


def may_keep_spare(facts: AgentFacts) -> bool:
    """Only once all is posted, so that its start holds up no reply."""
    return not (facts.queued or facts.has_turn or facts.unposted) and why_wait(facts) is None


def next_poll_at(spec: AgentSpec, now: float) -> float:
    """By the wall clock, so that restarts cannot put the next round off for ever."""
    return (now // spec.poll_interval + 1) * spec.poll_interval


def is_released(spec: AgentSpec, mention: Mention, woken_at: float, now: float) -> bool:
    """A round or a `wake` releases what was waiting at that moment. An `ask` needs neither."""
    queued_at = mention.queued_at
    if spec.mode == "polling":
        round_at = next_poll_at(spec, now) - spec.poll_interval
        if queued_at < round_at or queued_at > now:  # the latter after the clock was set back
            return True
    return spec.mode == "event_listener" or mention.origin == "ask" or queued_at <= woken_at
