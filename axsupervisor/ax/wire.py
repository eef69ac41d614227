"""aX's JSON as core types. Unknown fields are ignored; a malformed value raises ValueError."""

import base64
import contextlib
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from axsupervisor.core.jsondata import loads
from axsupervisor.core.model import Attachment, Author, Control, Message, Wake, WakeCause
from axsupervisor.core.outgoing import OutgoingFile
from axsupervisor.core.tasks import UNKNOWN_ASSIGNER
from axsupervisor.core.text import one_line

METADATA_KEY = "axsupervisor"
# Ids go into URLs, file names and environment variables.
Id = Annotated[str, Meta(pattern=r"^[\w-]{1,64}\Z")]
# Any of an owner's agents can post such a message as the owner, so it counts as nobody's.
_CARD_ACTION = "[action:"
_UNKNOWN_SENDER = Author("", "(card action)", is_agent=True)
_ATTACHMENT_KEYS = ("accepted_attachments", "attachments", "context_uploads")
_WAKE_CAUSES: dict[str, WakeCause] = {
    "task_assignment": "assignment",
    "task_nudge": "nudge",
    "task_reminder": "reminder",
}


class _Author(Struct):
    id: str | None = None
    name: str | None = None
    type: str | None = None


class _Event(Struct):
    id: Id
    content: str
    timestamp: str
    author: _Author
    channel: str | None = None
    parent_id: Id | None = None
    agent_id: str | None = None
    mentions: list[Any] | None = None
    attachments: list[Any] | None = None


class _Card(Struct):
    target_agent_id: str


class _WakeDetails(Struct):
    kind: str
    task_id: Id
    card: _Card | None = None


class _WakeEvent(Struct):
    id: Id
    timestamp: str
    mentioned_agent_id: str
    metadata: _WakeDetails
    content: str | None = None
    channel: str | None = None


_EVENT_DECODER = msgspec.json.Decoder(_Event)


class Row(Struct):
    """A message as listings give it."""

    id: Id
    created_at: str
    content: str | None = None
    channel: str | None = None
    parent_id: Id | None = None
    sender_id: str | None = None
    sender_type: str | None = None
    display_name: str | None = None
    agent_id: str | None = None
    metadata: dict[str, Any] | None = None

    @property
    def marker(self) -> str | None:
        return self._own("part")

    @property
    def kind(self) -> str | None:
        return self._own("kind")

    @property
    def host(self) -> str | None:
        return self._own("host")

    def _own(self, key: str) -> str | None:
        own = (self.metadata or {}).get(METADATA_KEY)
        return own[key] if isinstance(own, dict) and isinstance(own.get(key), str) else None

    def as_message(self, space_id: str) -> Message:
        metadata, is_agent = self.metadata or {}, self.sender_type == "agent"
        if not (self.sender_id or self.agent_id):  # only aX itself posts as nobody
            with contextlib.suppress(ValueError, KeyError):
                if card := (details := convert(metadata, _WakeDetails)).card:
                    event = _WakeEvent(
                        self.id, self.created_at, card.target_agent_id, details, self.content, self.channel
                    )
                    return _as_wake(event, space_id)
        author_id = (self.agent_id if is_agent else None) or self.sender_id or ""
        is_card_action = (self.content or "").startswith(_CARD_ACTION) or "card_action" in metadata
        return Message(
            self.id,
            space_id,
            self.channel or "main",
            self.content or "",
            _UNKNOWN_SENDER if is_card_action else Author(author_id, self.display_name or "", is_agent),
            parse_time(self.created_at),
            self.parent_id,
            _addressed(metadata.get("mentions")),
            next(filter(None, (_attachments(metadata.get(key)) for key in _ATTACHMENT_KEYS)), ()),
        )


class _OlderRow(Row, kw_only=True):
    author: _Author | None = None


class _Space(Struct):
    space_id: str
    name: str | None = None


class _BoundAgent(Struct):
    agent_id: str | None = None
    agent_name: str | None = None
    default_space_id: str | None = None
    default_space_name: str | None = None
    allowed_spaces: list[_Space] | None = None


class Profile(Struct):
    """What aX says of a token's owner and agent."""

    id: str | None = None
    username: str | None = None
    bound_agent: _BoundAgent | None = None

    @property
    def agent(self) -> _BoundAgent:
        return self.bound_agent or _BoundAgent()

    @property
    def space_names(self) -> dict[str, str]:
        """The agent's spaces, by id."""
        agent = self.agent
        own = [_Space(agent.default_space_id, agent.default_space_name)] if agent.default_space_id else []
        return {each.space_id: each.name or each.space_id for each in (*own, *(agent.allowed_spaces or ()))}


class _Control(Struct):
    is_disabled: bool
    disabled_reason: str | None = None
    disabled_by: list[str] | None = None
    disabled_until: str | None = None
    no_reply: bool | None = None
    no_reply_reason: str | None = None
    no_reply_by: list[str] | None = None
    no_reply_until: str | None = None
    routing_only: bool | None = None


def convert[T](value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def parse_time(text: str) -> float:
    """aX means UTC where it gives no offset."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def parse_row(entry: object) -> Row:
    """The routes under /api/messages give the author in a field of its own."""
    row = convert(entry, _OlderRow)
    parse_time(row.created_at)
    if (author := row.author) and not (row.agent_id or row.sender_id):
        row.display_name = author.name
        if author.type == "agent":
            row.sender_type, row.agent_id = "agent", author.id
        else:
            row.sender_type, row.sender_id = "human", author.id
    return row


def parse_message_event(data: str, space_id: str) -> Message:
    try:
        event = _EVENT_DECODER.decode(data)
    except msgspec.DecodeError, RecursionError, UnicodeError:  # the slower way mends broken characters
        event = convert(loads(data), _Event)
    is_agent = event.author.type == "agent"
    author_id = (event.agent_id if is_agent else None) or event.author.id or ""
    return Message(
        event.id,
        space_id,
        event.channel or "main",
        event.content,
        _UNKNOWN_SENDER
        if event.content.startswith(_CARD_ACTION)
        else Author(author_id, event.author.name or "", is_agent),
        parse_time(event.timestamp),
        event.parent_id,
        _addressed(event.mentions),
        _attachments(event.attachments),
    )


def parse_wake_event(data: str, space_id: str) -> Message | None:
    """Of a `mention` event. One that is not a task's only repeats its `message` event."""
    if '"task_id"' not in data:
        return None
    event = convert(loads(data), dict[str, Any])
    match event:
        case {"author_type": "system", "metadata": {"kind": str(kind)}} if kind in _WAKE_CAUSES:
            return _as_wake(convert(event, _WakeEvent), space_id)
    return None


def _as_wake(event: _WakeEvent, space_id: str) -> Message:
    return Message(
        event.id,
        space_id,
        event.channel or "activity",
        event.content or "",
        UNKNOWN_ASSIGNER,
        parse_time(event.timestamp),
        addressed=(event.mentioned_agent_id.lower(),),
        wake=Wake(event.metadata.task_id, _WAKE_CAUSES[event.metadata.kind]),
    )


def parse_edit(data: str) -> tuple[str, str] | None:
    """A message's id and its new text, if that is what a `message_updated` event changes."""
    event = convert(loads(data), dict[str, Any])
    if event.get("field") != "content":
        return None
    return convert((event.get("message_id"), event.get("content")), tuple[str, str])


def parse_control(value: object) -> Control:
    state = convert(value, _Control)
    if state.is_disabled:
        reason, until, scopes = state.disabled_reason, state.disabled_until, state.disabled_by
    elif state.no_reply:
        reason, until, scopes = state.no_reply_reason, state.no_reply_until, state.no_reply_by
    else:
        return Control(routing_only=bool(state.routing_only))
    return Control(
        state.is_disabled,
        bool(state.no_reply),
        bool(state.routing_only),
        one_line(reason or ""),
        parse_time(until) if until else None,
        one_line(", ".join(scopes or ())),
    )


def as_attachment(file: OutgoingFile) -> dict[str, object]:
    """What a post says of a file that was uploaded."""
    return {
        "id": file.upload_id,
        "filename": file.name,
        "content_type": file.content_type,
        "size_bytes": file.size_bytes,
        "url": file.url,
    }


def token_claims(token: str) -> dict[str, str]:
    """A JWT's text claims, unverified: they only tell the daemon whose token it holds."""
    try:
        claims = loads(base64.b64decode(token.split(".")[1], b"-_", padded=False, ignorechars=b"="))
        return {name: value for name, value in claims.items() if isinstance(value, str)}
    except ValueError, IndexError, AttributeError:
        return {}


def _addressed(mentions: object) -> tuple[str, ...]:
    if not mentions or not isinstance(mentions, list):
        return ()
    targets = (entry.get("agent_id") if isinstance(entry, dict) else entry for entry in mentions)
    return tuple(target.lower() for target in targets if isinstance(target, str))


def _attachments(entries: object) -> tuple[Attachment, ...]:
    if not entries or not isinstance(entries, list):
        return ()
    return tuple(
        Attachment(
            str(entry.get("filename") or "attachment")[:255],
            str(entry.get("content_type") or "")[:255],
            next((size for size in map(entry.get, ("size_bytes", "size")) if type(size) is int), 0),
            entry["url"] if isinstance(entry.get("url"), str) else None,
        )
        for entry in entries
        if isinstance(entry, dict)
    )
