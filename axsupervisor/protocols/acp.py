"""The Agent Client Protocol: one process, with a session for each conversation.

We have one request open at a time: `initialize`, then a new or loaded session, then the prompt.
Every request from the agent but a question for people is answered at once, so none can hang a turn.
"""

import json
import re
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from axsupervisor import __version__
from axsupervisor.core.config import AgentSpec
from axsupervisor.protocols import acp_wire as wire
from axsupervisor.protocols.acp_meter import ContextMeter
from axsupervisor.protocols.base import (
    MAX_REPLY_BYTES,
    TOO_MUCH_OUTPUT,
    Action,
    Denied,
    Launch,
    Lifetime,
    Question,
    Reply,
    Retire,
    Setting,
    Stopped,
    ToolEnded,
    Turn,
    Usage,
    parse_or,
)
from axsupervisor.protocols.conversation import Conversation, ConversationAdapter, growth, recall
from axsupervisor.protocols.prompt import prompt_parts
from axsupervisor.protocols.tool_reports import NOT_ALLOWED, acp_call
from axsupervisor.protocols.trouble import diagnose

MAX_SESSIONS = 64  # each costs the agent memory, which only a new process gives back
_PROMPT = "session/prompt"
_GEMINI_PROGRAM = re.compile(r"(^|/)(gemini|gemini-cli(@[^/]*)?)$")
_GEMINI_AUTH_EXIT = 41
_GEMINI_FILE_TITLE = "Allow access to absolute path: "  # how it asks about a linked file, with no location


class _Asked(NamedTuple):
    request: wire.Envelope
    call_id: str
    kind: str
    options: dict[str, wire.Option]


class AcpAdapter(ConversationAdapter):
    SELF_CONTAINED_TOOLS = frozenset(wire.TOOL_KINDS) - {"execute", "other"}

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._capabilities: wire.Capabilities | None = None
        self._sessions: dict[str, Conversation] = {}  # those open in this process, by our id
        self._opened = 0
        self._request_id = 0
        self._awaited = ""  # the method of our open request
        self._meter = ContextMeter({})
        self._questions: dict[str, _Asked] = {}

    @classmethod
    def lifetime(cls, spec: AgentSpec) -> Lifetime:
        return Lifetime.WHILE_USED

    def launch(self, turn: Turn | None) -> Launch:
        command, outbox = self.setting.spec.command, self.setting.outbox
        # Gemini CLI's file tools refuse any other folder without asking.
        is_gemini = any(map(_GEMINI_PROGRAM.search, command))
        return Launch((*command, "--include-directories", outbox) if is_gemini and outbox else command)

    def accepts(self, turn: Turn) -> bool:
        return turn.conversation_id in self._sessions or self._opened < MAX_SESSIONS

    def begin(self, turn: Turn) -> list[Action]:
        self.open(turn)
        if turn.is_afresh:
            self._sessions.pop(turn.conversation_id, None)
        self.conversation = self._sessions.get(turn.conversation_id) or recall(turn)
        self._meter, self._questions = ContextMeter(turn.rates), {}
        if self._capabilities is not None:
            return self._enter_session(turn, self._capabilities)
        return self._ask(
            "initialize",
            protocolVersion=wire.VERSION,
            clientCapabilities={"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False},
            clientInfo={"name": "axsupervisor", "version": __version__},
        )

    def interrupt(self) -> list[Action]:
        if self.turn is None:
            return []
        if self._awaited != _PROMPT or self.conversation is None:
            return self.close(Stopped(acted=False), retire=True)
        self.is_interrupted = True
        cancel = wire.rpc(method="session/cancel", params={"sessionId": self.conversation.id})
        unanswered, self._questions = self._questions.values(), {}  # the prompt would not return
        return [cancel, *(_choose(each.request, None) for each in unanswered)]

    def decide(self, key: str, *, allow: bool) -> list[Action]:
        if not (asked := self._questions.pop(key, None)):
            return []
        if allow:
            self.calls.allow(asked.call_id, asked.kind)
        return [_choose(asked.request, asked.options.get("allow_once" if allow else "reject_once"))]

    def keep(self, conversation: Conversation | None) -> list[Action]:
        if self.turn and conversation:
            self._sessions[self.turn.conversation_id] = conversation
        elif self.turn:
            self._sessions.pop(self.turn.conversation_id, None)
        return super().keep(conversation)

    def on_object(self, fields: dict[str, Any]) -> list[Action] | None:
        message = msgspec.convert(fields, wire.Envelope)
        if message.method is None:
            if self.turn is None or message.id != self._request_id:
                return None
            return self._on_response(self.turn, message)
        if message.id is None:
            if message.method != "session/update":
                return []
            return self._on_update(
                msgspec.convert(message.params, wire.Notification), message.params["update"]
            )
        if message.method == "session/request_permission":
            return self._on_permission(message)
        return [wire.rpc(id=message.id, error={"code": wire.METHOD_NOT_FOUND, "message": "Method not found"})]

    def on_exit(self, code: int, stderr: str) -> list[Action]:
        if code == _GEMINI_AUTH_EXIT:
            return self.give_up(
                "logged_out", self.setting.redact(stderr).strip()[-300:] or "it could not sign in"
            )
        return []

    def _ask(self, method: str, **params: object) -> list[Action]:
        self._request_id += 1
        self._awaited = method
        return [wire.rpc(id=self._request_id, method=method, params=params)]

    def _enter_session(self, turn: Turn, capabilities: wire.Capabilities) -> list[Action]:
        if turn.conversation_id in self._sessions:
            return self._prompt(turn)
        known = self.conversation
        if known is None:
            return self._new_session()
        # An agent that numbers its sessions may have given this id to another thread since.
        if all(known.id != other.id for other in self._sessions.values()):
            where = {"sessionId": known.id, "cwd": self.setting.workdir, "mcpServers": []}
            if capabilities.load_session:
                return self._ask("session/load", **where)
            if capabilities.session_capabilities and capabilities.session_capabilities.resume is not None:
                return self._ask("session/resume", **where)
        return self._start_over("the program cannot load it")

    def _start_over(self, reason: str) -> list[Action]:
        if not (self.conversation and self.conversation.is_unanswered):
            return self.lose(reason)
        self.conversation = None
        return self._new_session()

    def _new_session(self) -> list[Action]:
        return self._ask("session/new", cwd=self.setting.workdir, mcpServers=[])

    def _prompt(self, turn: Turn) -> list[Action]:
        opening, closing = prompt_parts(turn, self.setting)
        links = [_link(item.path) for item in turn.attachments if item.path]
        blocks = [{"type": "text", "text": opening}, *links, {"type": "text", "text": closing}]
        return self._ask(_PROMPT, sessionId=self._sessions[turn.conversation_id].id, prompt=blocks)

    def _on_response(self, turn: Turn, response: wire.Envelope) -> list[Action]:
        if response.error is not None:
            return self._on_error(parse_or(response.error, wire.Error, wire.Error()))
        try:
            return self._on_result(turn, response.result)
        except msgspec.ValidationError as error:
            return self.fail(f"its answer to {self._awaited} is malformed: {error}", restart=True)

    def _on_result(self, turn: Turn, result: object) -> list[Action]:
        if self._awaited == _PROMPT:
            return self._on_stopped(msgspec.convert(result, wire.Stopped))
        if self._awaited == "initialize":
            agent = msgspec.convert(result, wire.Initialized)
            if agent.protocol_version != wire.VERSION:
                reason = f"it speaks ACP version {agent.protocol_version}, not {wire.VERSION}"
                return self.fail(reason, restart=True)
            self._capabilities = agent.agent_capabilities or wire.Capabilities()
            return self._enter_session(turn, self._capabilities)
        session = self.conversation or Conversation(
            msgspec.convert(result, wire.NewSession).session_id, is_unanswered=True
        )
        self._opened += 1
        return [*self.keep(session), *self._prompt(turn)]

    def _on_stopped(self, stopped: wire.Stopped) -> list[Action]:
        usage: list[Action] = []
        if tokens := parse_or(stopped.usage, wire.TurnTokens, None):
            usage.append(Usage(0.0, tokens.input_tokens, tokens.output_tokens))
        if stopped.stop_reason == "end_turn":
            return [*(usage or [Usage()]), *self.close(Reply(self.answer.closing))]
        if self.is_interrupted:
            is_unpaid = self._meter.estimate().cost_usd > 0  # tokens alone would replace that with nothing
            return [*([] if is_unpaid else usage), *self.close(Stopped(self.has_acted), retire=True)]
        return [*usage, *self.give_up("unknown", f"it stopped early: {stopped.stop_reason}")]

    def _on_error(self, error: wire.Error) -> list[Action]:
        reason = f"{error.message} {parse_or(error.data, wire.ErrorData, wire.ErrorData()).details}"
        if self.is_interrupted:
            return self.close(Stopped(self.has_acted), retire=True)
        status = 401 if error.code == wire.AUTH_REQUIRED else error.code
        if self._awaited in ("session/load", "session/resume"):
            # Errors about a session quote paths, whose words mean nothing.
            trouble = diagnose("", status)
            is_gone = trouble in ("rejected", "unknown")
            return self._start_over(reason) if is_gone else self.give_up(trouble, reason)
        # A new process mends a session that the agent has dropped, but only one that loads keeps its threads.
        retire = self._capabilities is None or bool(self._capabilities.load_session)
        return self.give_up(diagnose(reason, status), reason, retire=retire)

    def _prompted_turn(self, session_id: str) -> Turn | None:
        """The turn that this session is working on. A session that is loading only replays history."""
        if (
            self.turn
            and self._awaited == _PROMPT
            and self.conversation
            and self.conversation.id == session_id
        ):
            return self.turn
        return None

    def _on_update(self, notification: wire.Notification, fields: object) -> list[Action]:
        update = notification.update
        if self._prompted_turn(notification.session_id) is None:
            return [Retire()] if self.turn is None and update.session_update == "tool_call" else []
        match update.session_update:
            case "agent_message_chunk":
                self.answer.add(msgspec.convert(update.content, wire.Content).text)
                return self.close(TOO_MUCH_OUTPUT) if len(self.answer) > MAX_REPLY_BYTES else []
            case "tool_call" | "tool_call_update":
                return self._on_tool(update, fields)
            case "usage_update":
                return self._on_usage(update)
        return []

    def _on_tool(self, update: wire.Update, fields: object) -> list[Action]:
        call_id, is_update = update.tool_call_id, update.session_update == "tool_call_update"
        kind = self._kind(call_id, update.kind)
        reports = acp_call(fields, kind, is_whole=not (is_update and self.calls.name(call_id)))
        progress = self.use_tool(call_id, kind)
        if is_update:
            return [*reports]
        self.answer.end()
        return [*progress, *reports]

    def _on_usage(self, update: wire.Update) -> list[Action]:
        self._meter.read(update.used)
        charges: list[Action] = []
        if update.cost and update.cost.currency == "USD" and self.conversation:
            gained = growth(update.cost.amount, self.conversation.cost_usd)
            charges += self.amend(cost_usd=update.cost.amount)
            charges += self._meter.settle(gained) if gained else []
        return [*charges, self._meter.estimate()]

    def _kind(self, call_id: str, stated: str | None) -> str:
        """A call's kind, which later messages about the call may leave out."""
        if stated is None:
            return self.calls.name(call_id) or "other"
        return stated if stated in wire.TOOL_KINDS else "other"

    def _on_permission(self, message: wire.Envelope) -> list[Action]:
        request = parse_or(
            message.params, wire.PermissionRequest, wire.PermissionRequest("", wire.ToolCall(), [])
        )
        call = request.tool_call
        if (turn := self._prompted_turn(request.session_id)) is None or self.is_interrupted:
            self.calls.deny(call.tool_call_id)
            return [_choose(message, None)]
        # The kind decides, never the title: the model writes that.
        kind = self._kind(call.tool_call_id, call.kind)
        allowed = {entry.lower() for entry in self.setting.spec.allow_tools} & {kind, "*"}
        options = {option.kind: option for option in request.options}
        grant = options.get("allow_once") or options.get("allow_always")
        progress = self.use_tool(call.tool_call_id, kind)
        self.answer.end()
        if grant and kind == "read" and _only_attachments(call, turn):
            self.calls.deny(call.tool_call_id)  # part of reading the prompt, so the turn has not yet acted
            return [_choose(message, grant)]
        called = acp_call(message.params["toolCall"], kind, is_whole=True)
        if grant and (allowed or (kind in ("read", "edit") and _only_within(call, self.setting.outbox))):
            self.calls.confirm(call.tool_call_id)
            return [*progress, *called, _choose(message, grant)]
        self.calls.deny(call.tool_call_id)
        if turn.may_ask and "allow_once" in options:  # an approval is for that call alone
            self._questions[key := repr(message.id)] = _Asked(message, call.tool_call_id, kind, options)
            return [*called, Question(key, call.tool_call_id, kind, _in_full(call))]
        return [
            *called,
            ToolEnded(call.tool_call_id, "denied", NOT_ALLOWED),
            Denied(kind, self.brief(call.title or "")),
            _choose(message, options.get("reject_once")),
        ]


def _in_full(call: wire.ToolCall) -> str:
    paths = [location.path for location in call.locations or ()]
    details = {"input": call.raw_input, "content": call.content, "paths": paths}
    given = {name: value for name, value in details.items() if value}
    shown = json.dumps(given, indent=2, ensure_ascii=False) if given else ""
    return f"{call.title or ''}\n{shown}".strip()


def _link(path: str) -> dict[str, str]:
    # Gemini CLI does not decode the address, so only what would change its meaning is encoded.
    uri = "file://" + re.sub(r"[%#?]", lambda match: quote(match[0]), path)
    return {"type": "resource_link", "uri": uri, "name": PurePosixPath(path).name}


def _only_attachments(call: wire.ToolCall, turn: Turn) -> bool:
    paths = {location.path for location in call.locations or ()}
    if not paths and call.title and call.title.startswith(_GEMINI_FILE_TITLE):
        paths = {call.title.removeprefix(_GEMINI_FILE_TITLE)}
    return bool(paths) and paths <= {item.path for item in turn.attachments}


def _only_within(call: wire.ToolCall, folder: str) -> bool:
    paths = [PurePosixPath(location.path) for location in call.locations or ()]
    return bool(folder and paths) and all(
        path.is_relative_to(folder) and ".." not in path.parts for path in paths
    )


def _choose(request: wire.Envelope, option: wire.Option | None) -> Action:
    outcome = {"outcome": "selected", "optionId": option.option_id} if option else {"outcome": "cancelled"}
    return wire.rpc(id=request.id, result={"outcome": outcome})
