"""What keeps agents from running away: who may wake them, loops, and daily budgets."""

from collections.abc import Container

from axsupervisor.core.config import AgentSpec
from axsupervisor.core.model import Author, Identity, Job
from axsupervisor.core.names import fold_name
from axsupervisor.core.record import Spend
from axsupervisor.core.text import plural

MAX_HOPS = 12
MAX_TURNS_FOR_AGENTS = 100
MAX_AGE_S = 24 * 3600


def may_wake(
    author: Author, allow_from: tuple[str, ...] | None, own: Identity, local_agent_ids: Container[str]
) -> bool:
    """A person's name in a message is a display name that anyone can take, so people match by id."""
    if allow_from is None:
        return True
    entries = {fold_name(entry) for entry in allow_from}
    if author.id.lower() in entries:
        return True
    if not author.is_agent:
        return bool(own.owner_id) and author.id == own.owner_id and not entries.isdisjoint(owner_names(own))
    # A bare name may be meant for a person, whose name a stranger's agent could carry.
    if not author.name.isascii():  # handles are ASCII, and lower() turns the Kelvin sign into a k
        return False
    handle = author.name.lower()
    return f"agent:{handle}" in entries or (handle in entries and author.id in local_agent_ids)


def owner_names(own: Identity) -> set[str]:
    return {"owner", own.owner_name.lower()}


def loop_reason(job: Job, turns_for_agents: int) -> str | None:
    if not job.message.author.is_agent or job.by_operator:
        return None
    if job.lineage and job.lineage.hops > MAX_HOPS:
        return f"it is {job.lineage.hops} agent-to-agent hops from a person's message (limit {MAX_HOPS})"
    if turns_for_agents >= MAX_TURNS_FOR_AGENTS:
        return f"the agent has run {turns_for_agents} turns for other agents since a person addressed it"
    return None


def spent_budget(spec: AgentSpec, spend: Spend) -> str | None:
    if spec.daily_turns is not None and spend.turns >= spec.daily_turns:
        return f"it has run {plural(spend.turns, 'turn')} today (daily_turns = {spec.daily_turns})"
    if spend.usd >= spec.daily_usd:
        return f"it has spent ${spend.usd:.2f} today (daily_usd = {spec.daily_usd:g})"
    return None
