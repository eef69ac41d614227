"""The six roster signs of an agent that runs elsewhere, from what aX and a probe say of it.

Presence proves little either way: a heartbeat needs no stream, and axctl's listeners send none.
"""

from typing import Any, Literal

from msgspec import Struct

from axsupervisor.core.model import Control

PREFERRED_CONTACT = {"event_listener": "send_wait", "polling": "handoff", "on_demand": "task_only"}
UNKNOWN = "unknown"
SIGNS = (
    "contact_mode",
    "listener_status",
    "last_seen_at",
    "preferred_contact",
    "supports_replies",
    "supports_tasks",
)


class Member(Struct, frozen=True):
    """An agent as aX lists it."""

    agent_id: str
    name: str
    kinds: tuple[str, ...] = ()  # its origin and type
    status: str = "active"
    is_online: bool = False
    last_seen_at: float | None = None
    control: Control = Control()

    @property
    def why_off(self) -> str | None:
        if self.control.disabled or self.control.no_reply:
            return "switched off in aX" + (f": {self.control.reason}" if self.control.reason else "")
        return None if self.status == "active" else f"{self.status} in aX"


class Probe(Struct, frozen=True):
    result: Literal["replied", "unknown_or_not_listening", "not_probed"]
    reason: str = ""  # why it was not
    seconds: float | None = None
    replied_at: float | None = None


def reason_not_to_probe(member: Member) -> str | None:
    if "space_agent" in member.kinds:
        return "aX runs it"
    return "it is switched off" if member.why_off else None


def signs_of(member: Member, probe: Probe | None) -> dict[str, Any]:
    mode = next((kind for kind in ("space_agent", "on_demand") if kind in member.kinds), UNKNOWN)
    # A handoff pings first, and leaves a task if no one answers: right when nothing is known.
    contact = "send_wait" if mode == "space_agent" else PREFERRED_CONTACT.get(mode, "handoff")
    listener, seen_at = UNKNOWN, member.last_seen_at
    replies: bool | str = False if member.control.routing_only else UNKNOWN
    tasks: bool | str = UNKNOWN
    if member.why_off:  # a mention would be dropped, but a task stays
        listener, contact, replies, tasks = "disconnected", "task_only", False, False
    elif probe and probe.result == "replied":
        mode, listener, contact = "event_listener", "connected", PREFERRED_CONTACT["event_listener"]
        replies, tasks, seen_at = replies is not False, True, probe.replied_at
    elif probe and probe.result == "unknown_or_not_listening" and mode == UNKNOWN:
        mode = probe.result
    return dict(zip(SIGNS, (mode, listener, seen_at, contact, replies, tasks), strict=True))
