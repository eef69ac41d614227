"""The Agent Client Protocol: one process, with a session for each thread.

We have one request open at a time: `initialize`, then a new or loaded session, then the prompt.
Every request from the agent is answered at once, so none can hang a turn.
"""

import re
import time
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

import msgspec

from axsupervisor import __version__
from axsupervisor.core.config import AgentSpec
from axsupervisor.core.text import one_line
from axsupervisor.protocols import acp_wire as wire
from axsupervisor.protocols.base import (
    MAX_REPLY_BYTES,
    TOO_MUCH_OUTPUT,
    Action,
    Denied,
    Failure,
    Launch,
    Lifetime,
    Log,
    Reply,
    Setting,
    Turn,
    Usage,
    decode_text,
    parse_or,
)
from axsupervisor.protocols.conversation import Conversation, ConversationAdapter, growth, recall, remember
from axsupervisor.protocols.prompt import prompt_parts
from axsupervisor.protocols.reset_time import reset_time

MAX_SESSIONS = 64  # each costs the agent memory, which only a new process gives back
_MAX_TOOL_CALLS = 256
_PROMPT = "session/prompt"
_GEMINI_AUTH_EXIT = 41
_GEMINI_FILE_TITLE = "Allow access to absolute path: "  # how it asks about a linked file, with no location
_USAGE_LIMIT = re.compile(r"usage limit|rate limit|quota", re.I)
_LOGGED_OUT = re.compile(r"API key not valid", re.I)


class AcpAdapter(ConversationAdapter):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._capabilities: wire.Capabilities | None = None
        self._sessions: dict[str, Conversation] = {}  # those open in this process, by thread
        self._request_id = 0
        self._awaited = ""  # the method of our open request
        self._answer = bytearray()
        self._last_passage = 0  # where the text after the latest tool call starts
        self._tool_kinds: dict[str, str] = {}

    @classmethod
    def lifetime(cls, spec: AgentSpec) -> Lifetime:
        return Lifetime.WHILE_USED

    def launch(self, turn: Turn | None) -> Launch:
        return Launch(self.setting.spec.command)

    def accepts(self, turn: Turn) -> bool:
        return turn.thread_id in self._sessions or len(self._sessions) < MAX_SESSIONS

    def begin(self, turn: Turn) -> list[Action]:
        self.open(turn)
        self._answer, self._last_passage, self._tool_kinds = bytearray(), 0, {}
        if self._capabilities is not None:
            return self._enter_session(turn, self._capabilities)
        return self._ask(
            "initialize",
            protocolVersion=wire.VERSION,
            clientCapabilities={"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False},
            clientInfo={"name": "axsupervisor", "version": __version__},
        )

    def on_object(self, fields: dict[str, Any]) -> list[Action] | None:
        message = msgspec.convert(fields, wire.Envelope)
        if message.method is None:
            if self.turn is None or message.id != self._request_id:
                return None
            return self._on_response(self.turn, message)
        if message.id is None:
            if message.method != "session/update":
                return []
            return self._on_update(msgspec.convert(message.params, wire.Notification))
        if message.method == "session/request_permission":
            return self._on_permission(message)
        return [wire.rpc(id=message.id, error={"code": wire.METHOD_NOT_FOUND, "message": "Method not found"})]

    def on_exit(self, code: int, stderr: str) -> list[Action]:
        if code == _GEMINI_AUTH_EXIT:
            return self.refuse("logged_out", stderr.strip()[-300:] or "it could not sign in")
        return []

    def _ask(self, method: str, **params: object) -> list[Action]:
        self._request_id += 1
        self._awaited = method
        return [wire.rpc(id=self._request_id, method=method, params=params)]

    def _enter_session(self, turn: Turn, capabilities: wire.Capabilities) -> list[Action]:
        if turn.thread_id in self._sessions:
            return self._prompt(turn)
        known = recall(turn)
        if known is None:
            return self._new_session()
        # An agent that numbers its sessions may have given this id to another thread since.
        if all(known.id != other.id for other in self._sessions.values()):
            where = {"sessionId": known.id, "cwd": self.setting.workdir, "mcpServers": []}
            if capabilities.load_session:
                return self._ask("session/load", **where)
            if capabilities.session_capabilities and capabilities.session_capabilities.resume is not None:
                return self._ask("session/resume", **where)
        return [Log("it cannot load this thread's conversation, which starts afresh"), *self._new_session()]

    def _new_session(self) -> list[Action]:
        return self._ask("session/new", cwd=self.setting.workdir, mcpServers=[])

    def _prompt(self, turn: Turn) -> list[Action]:
        opening, closing = prompt_parts(turn, self.setting.handle)
        links = [_link(item.path) for item in turn.attachments if item.path]
        blocks = [{"type": "text", "text": opening}, *links, {"type": "text", "text": closing}]
        return self._ask(_PROMPT, sessionId=self._sessions[turn.thread_id].id, prompt=blocks)

    def _on_response(self, turn: Turn, response: wire.Envelope) -> list[Action]:
        if response.error is not None:
            return self._on_error(parse_or(response.error, wire.Error, wire.Error()))
        try:
            return self._on_result(turn, response.result)
        except msgspec.ValidationError as error:
            return self.close(Failure(f"its answer to {self._awaited} is malformed: {error}", restart=True))

    def _on_result(self, turn: Turn, result: object) -> list[Action]:
        if self._awaited == _PROMPT:
            return self._on_stopped(msgspec.convert(result, wire.Stopped))
        if self._awaited == "initialize":
            agent = msgspec.convert(result, wire.Initialized)
            if agent.protocol_version != wire.VERSION:
                reason = f"it speaks ACP version {agent.protocol_version}, not {wire.VERSION}"
                return self.close(Failure(reason, restart=True))
            self._capabilities = agent.agent_capabilities or wire.Capabilities()
            return self._enter_session(turn, self._capabilities)
        session = None if self._awaited == "session/new" else recall(turn)
        session = session or Conversation(msgspec.convert(result, wire.NewSession).session_id)
        self._sessions[turn.thread_id] = session
        return [remember(session), *self._prompt(turn)]

    def _on_stopped(self, stopped: wire.Stopped) -> list[Action]:
        tokens = parse_or(stopped.usage, wire.TurnTokens, wire.TurnTokens())
        usage = Usage(0.0, tokens.input_tokens, tokens.output_tokens)
        if stopped.stop_reason != "end_turn":
            return [usage, *self.close(Failure(f"it stopped early: {one_line(stopped.stop_reason)}"))]
        silent = self._answer[self._last_passage :].strip() == b"NO_REPLY"
        return [usage, *self.close(Reply("" if silent else decode_text(self._answer)))]

    def _on_error(self, error: wire.Error) -> list[Action]:
        details = parse_or(error.data, wire.ErrorData, wire.ErrorData()).details
        reason = one_line(f"{error.message} {details}", 600)
        # Errors about a session quote paths, whose words mean nothing.
        if error.code == 429 or (self._awaited == _PROMPT and _USAGE_LIMIT.search(reason)):
            return self.refuse(
                "usage_limit", reason, reset_time(reason, time.time(), self.setting.env.get("TZ"))
            )
        if error.code in (wire.AUTH_REQUIRED, 401) or _LOGGED_OUT.search(reason):
            return self.refuse("logged_out", reason)
        if self._awaited in ("session/load", "session/resume"):
            return [
                Log(f"this thread's conversation is lost, and starts afresh: {reason}"),
                *self._new_session(),
            ]
        # A new process mends a session that the agent has dropped, but only one that loads keeps its threads.
        restart = self._capabilities is None or bool(self._capabilities.load_session)
        return self.close(Failure(f"{self._awaited} failed: {reason}", restart))

    def _prompted_turn(self, session_id: str) -> Turn | None:
        """The turn that this session is working on. A session that is loading only replays history."""
        if self.turn and self._awaited == _PROMPT and self._sessions[self.turn.thread_id].id == session_id:
            return self.turn
        return None

    def _on_update(self, notification: wire.Notification) -> list[Action]:
        update = notification.update
        if (turn := self._prompted_turn(notification.session_id)) is None:
            return []
        match update.session_update:
            case "agent_message_chunk":
                return self._on_text(msgspec.convert(update.content, wire.Content).text)
            case "tool_call":
                return self._on_tool(self._kind(update.tool_call_id, update.kind))
            case "tool_call_update":
                self._kind(update.tool_call_id, update.kind)
                self.acted = True
            case "usage_update" if update.cost and update.cost.currency == "USD":
                before = self._sessions[turn.thread_id]
                after = self._sessions[turn.thread_id] = Conversation(before.id, update.cost.amount)
                if after != before:
                    return [remember(after), Usage(growth(after.cost_usd, before.cost_usd))]
        return []

    def _on_text(self, text: str) -> list[Action]:
        if text and self._answer and self._last_passage == len(self._answer):
            self._answer += b"\n\n"
        self._answer += text.encode()
        return self.close(TOO_MUCH_OUTPUT) if len(self._answer) > MAX_REPLY_BYTES else []

    def _on_tool(self, kind: str) -> list[Action]:
        self._last_passage = len(self._answer)
        return self.use_tool(kind)

    def _kind(self, call_id: str, stated: str | None) -> str:
        """A call's kind, which later messages about the call may leave out."""
        kind = self._tool_kinds.pop(call_id, "other")
        if stated is not None:
            kind = stated if stated in wire.TOOL_KINDS else "other"
        self._tool_kinds[call_id] = kind
        if len(self._tool_kinds) > _MAX_TOOL_CALLS:
            del self._tool_kinds[next(iter(self._tool_kinds))]
        return kind

    def _on_permission(self, message: wire.Envelope) -> list[Action]:
        request = parse_or(
            message.params, wire.PermissionRequest, wire.PermissionRequest("", wire.ToolCall(), [])
        )
        call = request.tool_call
        if (turn := self._prompted_turn(request.session_id)) is None:
            return [_choose(message, None)]
        # The kind decides, never the title: the model writes that.
        kind = self._kind(call.tool_call_id, call.kind)
        allowed = {entry.lower() for entry in self.setting.spec.allow_tools} & {kind, "*"}
        options = {option.kind: option for option in request.options}
        grant = options.get("allow_once") or options.get("allow_always")
        if grant and kind == "read" and _only_attachments(call, turn):
            return [_choose(message, grant)]  # part of reading the prompt, so the turn has not yet acted
        if grant and allowed:
            return [*self._on_tool(kind), _choose(message, grant)]
        self._last_passage = len(self._answer)
        return [Denied(kind, one_line(call.title or "")), _choose(message, options.get("reject_once"))]


def _link(path: str) -> dict[str, str]:
    # Gemini CLI does not decode the address, so only what would change its meaning is encoded.
    uri = "file://" + re.sub(r"[%#?]", lambda match: quote(match[0]), path)
    return {"type": "resource_link", "uri": uri, "name": PurePosixPath(path).name}


def _only_attachments(call: wire.ToolCall, turn: Turn) -> bool:
    paths = {location.path for location in call.locations or ()}
    if not paths and call.title and call.title.startswith(_GEMINI_FILE_TITLE):
        paths = {call.title.removeprefix(_GEMINI_FILE_TITLE)}
    return bool(paths) and paths <= {item.path for item in turn.attachments}


def _choose(request: wire.Envelope, option: wire.Option | None) -> Action:
    outcome = {"outcome": "selected", "optionId": option.option_id} if option else {"outcome": "cancelled"}
    return wire.rpc(id=request.id, result={"outcome": outcome})
