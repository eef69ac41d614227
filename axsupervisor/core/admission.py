"""What becomes of a message that names an agent: queued, answered on the spot, or refused with a reason."""

from collections.abc import Callable, Container
from typing import NamedTuple

from axsupervisor.core.audience import depends_on_space, is_inner
from axsupervisor.core.config import AgentSpec
from axsupervisor.core.guardrails import may_wake
from axsupervisor.core.mention import Event, Mention
from axsupervisor.core.model import Identity, Message
from axsupervisor.core.routing import is_addressed, is_own, ping_token, written_handles
from axsupervisor.core.switches import OffTimes, Switch, disabling, origin_of

MAX_AGE_S = 24 * 3600
_PING_LIFE_S = 60


class Verdict(NamedTuple):
    event: Event
    detail: str = ""


def could_wake(message: Message, identity: Identity) -> bool:
    """aX routes a reply to its parent's author, and between agents that alone would never end."""
    if is_own(message, identity):
        return False
    if message.wake or not message.author.is_agent or message.hands_back_to == identity.agent_id:
        return True
    return identity.handle in written_handles(message.content)


def under_switches(switches: tuple[Switch, ...]) -> Verdict | None:
    """A lock-out is only a sign of a disable, so the operator decides what becomes of its mentions."""
    if not (on := disabling(switches)):
        return None
    return Verdict(Event.PARK if origin_of(on[0]) == "locked_out" else Event.DROP, on[0].describe())


def on_hearing(
    message: Message, identity: Identity, switches: tuple[Switch, ...], off_times: OffTimes
) -> Verdict | None:
    """Why it was never meant to run, if so."""
    if verdict := under_switches(switches):
        return verdict
    if not is_addressed(message, identity):
        # Stored all the same, so that a listing, which is not filtered, cannot revive it.
        return Verdict(Event.DROP, "not-addressed (aX left it out of the message's mentions)")
    if message.sent_at < max(off_times.local, off_times.backend):
        return WAS_DISABLED
    if message.sent_at < off_times.locked_out:
        return Verdict(Event.PARK, "locked-out (aX answered the agent with web pages before it could run)")
    return None


def by_policy(
    message: Message, spec: AgentSpec, identity: Identity, local_agent_ids: Container[str], *, is_public: bool
) -> Verdict | None:
    """Asked on arrival, and again as its turn starts."""
    author = message.author
    who = f"{author.name}, id {author.id or 'unknown'}"
    if is_public and depends_on_space(spec) and not is_inner(author, identity, local_agent_ids):
        fix = f"`axsupervisor allow {spec.name} ID` admits {who}"
        return Verdict(Event.DROP, f"not-allowed (its space is public, and it has no allow_from; {fix})")
    if may_wake(author, spec.allow_from, identity, local_agent_ids):
        return None
    return Verdict(Event.DROP, f"not-allowed (allow_from does not cover {who})")


def as_work(
    message: Message, age_s: float, spec: AgentSpec, queued: int, listens_live: Callable[[], bool]
) -> Verdict:
    """For a message that may wake the agent."""
    if ping_token(message.content):
        if listens_live() and age_s < _PING_LIFE_S:
            return Verdict(Event.REPLY, "a contact-mode ping, answered by the daemon")
        return Verdict(Event.SKIP, "a contact-mode ping, when the agent was not listening live")
    if age_s > MAX_AGE_S:
        return Verdict(Event.EXPIRE, "it was over 24 hours old when the daemon heard of it")
    if queued >= spec.max_queue:
        return Verdict(Event.DROP, f"queue-full (max_queue = {spec.max_queue})")
    return Verdict(Event.ADMIT)


WAS_DISABLED = Verdict(Event.DROP, "was-disabled (a switch came on before it was answered)")
PING_ANSWER = Verdict(Event.SKIP, "an answer to this agent's own contact-mode ping")
ALREADY_ANSWERED = Verdict(Event.SKIP, "aX shows that this agent has answered it already")
RESTORED = Verdict(Event.PARK, "restored (it may have run, or been dropped, since the backup was made)")
STOPPED = Verdict(Event.DROP, "stopped (by /stop, before it could run)")
COMMAND = Verdict(Event.REPLY, "a command, answered by the daemon")
DELETED = Verdict(Event.DROP, "deleted (its author took it back)")


def after_edit(message: Message, content: str, identity: Identity) -> Verdict | None:
    if identity.handle in written_handles(message.content) - written_handles(content):
        return Verdict(Event.DROP, "edited (it no longer names the agent)")
    return None


def is_answer(mention: Mention, kind: str | None) -> bool:
    """Whether a post of the agent's own under a queued mention settles it. `kind` is what we marked it as.

    An unmarked post is another program's answer, unless a turn of ours may have made it on the way.
    """
    return not mention.by_operator and (kind == "reply" or (kind is None and not mention.attempt))
