"""Whom a message is for, and what in it is the prompt."""

import re

from axsupervisor.core.model import Identity, Lineage, Message

_FENCE = re.compile(r"```.*?```", re.DOTALL)
_SPAN = re.compile(r"`[^`]*`")
_HANDLE = re.compile(r"(?<![A-Za-z0-9])@([\w-]+)")
_LEADING_HANDLE = re.compile(r"\s*@([\w-]+)(?:[:,]|\s+[-\u2013\u2014](?=\s))?\s*")
_PING = re.compile(
    r"@[\w-]+ Contact-mode ping from axctl\. Please reply with `(ping:[0-9a-f]{8})` "
    r"if this mention reached a live listener\."
)


def written_handles(content: str) -> set[str]:
    """The handles that aX sees in `content`: those outside code."""
    if "@" not in content:
        return set()
    return {handle.lower() for handle in _HANDLE.findall(_SPAN.sub("", _FENCE.sub("", content)))}


def is_own(message: Message, identity: Identity) -> bool:
    return message.author.is_agent and message.author.id == identity.agent_id


def is_addressed(message: Message, identity: Identity) -> bool:
    return identity.handle in message.addressed or identity.agent_id in message.addressed


def prompt_of(content: str, handle: str) -> str:
    leading = _LEADING_HANDLE.match(content)
    return content[leading.end() :] if leading and leading[1].lower() == handle else content


def ping_token(content: str) -> str | None:
    """What answers this contact-mode ping, if it is one."""
    ping = _PING.fullmatch(content.strip())
    return ping[1] if ping else None


def ping_text(handle: str, token: str) -> str:
    return (
        f"@{handle} Contact-mode ping from axctl. Please reply with `{token}` "
        "if this mention reached a live listener."
    )


def descend(parent: Lineage | None, message_id: str, by_agent: bool) -> Lineage:
    """A message's lineage, given its parent's."""
    hops = (parent.hops if parent else 0) + 1 if by_agent else 0
    return Lineage(parent.thread_id if parent else message_id, hops)
