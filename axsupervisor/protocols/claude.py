"""Claude Code in stream-json mode. A process holds one conversation, so it serves one thread."""

import re
import uuid
from typing import Any

import msgspec
from msgspec import Struct

from axsupervisor.core.config import AgentSpec
from axsupervisor.core.text import one_line
from axsupervisor.protocols.base import (
    Action,
    Amount,
    ConversationLost,
    Denied,
    Failure,
    Launch,
    Lifetime,
    Log,
    Reply,
    Send,
    Setting,
    Tokens,
    Turn,
    Usage,
    encode_line,
    parse_or,
)
from axsupervisor.protocols.conversation import (
    Conversation,
    ConversationAdapter,
    SessionId,
    growth,
    recall_argument,
    remember,
)
from axsupervisor.protocols.prompt import prompt_parts

_FLAGS = ("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
_SESSION_FLAGS = ("--continue", "--resume", "--session-id")
# Auto-memory is kept per folder, so it would carry one thread's words into another.
_DEFAULT_ENV = {"CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}
_NOT_FOUND = "No conversation found with session ID"
_MAX_DENIALS = 50


class _Init(Struct):
    session_id: SessionId


class _Block(Struct):
    type: str = ""
    name: str = "tool"


class _Message(Struct):
    content: list[_Block] = []


class _Assistant(Struct):
    message: _Message
    error: str | None = None


class _Limit(Struct, rename="camel"):
    status: str = ""
    resets_at: Amount | None = None


class _Retry(Struct):
    error: str = "unknown"
    error_status: int | None = None


class _ToolInput(Struct):
    command: str = ""
    file_path: str = ""
    url: str = ""


class _Denial(Struct):
    tool_name: str
    tool_input: Any = None


class _Request(Struct):
    subtype: str = ""


class _Control(Struct):
    request_id: str
    request: _Request


class _Tokens(Struct):
    input_tokens: Tokens = 0
    cache_read_input_tokens: Tokens = 0
    cache_creation_input_tokens: Tokens = 0
    output_tokens: Tokens = 0


class _ModelCost(Struct):
    cost_usd: Amount = msgspec.field(name="costUSD")


class _Spend(Struct):
    usage: Any = None
    total_cost_usd: Amount = 0.0
    model_usage_since_last_result: dict[str, _ModelCost] | None = None


class _Result(Struct):
    is_error: bool
    subtype: str = "success"
    result: str | None = None
    errors: list[str] = []
    api_error: str | None = None
    api_error_status: int | None = None
    startup_failure_reason: str | None = None
    user_message_uuids: list[str] = []
    origin: Any = None
    permission_denials: Any = None


class ClaudeAdapter(ConversationAdapter):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._thread_id: str | None = None
        self._session_id: str | None = None
        self._resuming = False
        self._input_id = ""
        self._api_error: str | None = None
        self._limit = _Limit()
        self._counted_usd = 0.0

    @classmethod
    def lifetime(cls, spec: AgentSpec) -> Lifetime:
        return Lifetime.WHILE_USED

    def launch(self, turn: Turn | None) -> Launch:
        spec = self.setting.spec
        # A rule, not --add-dir: that needs the folder to exist already, and grants more than reading.
        # Its syntax has no escape for a bracket, so a wildcard stands in.
        folder = re.sub(r"[][()*\\]", "?", self.setting.attachment_dir)
        argv = [*spec.command, *_FLAGS, "--allowedTools", f"Read(/{folder}/**)", *spec.allow_tools]
        if conversation := recall_argument(turn):
            self._session_id, self._resuming = conversation.id, True
            argv += ["--resume", conversation.id]
        return Launch(tuple(argv), {k: v for k, v in _DEFAULT_ENV.items() if k not in self.setting.env})

    def accepts(self, turn: Turn) -> bool:
        return self._thread_id in (None, turn.thread_id)

    def begin(self, turn: Turn) -> list[Action]:
        if flag := _session_flag(self.setting.spec.command):
            reason = f'remove {flag} from its "command", or all threads would share one conversation'
            return [Failure(reason, restart=True)]
        self.open(turn)
        self._thread_id, self._api_error, self._limit = turn.thread_id, None, _Limit()
        # New for each attempt, since Claude Code skips an input whose id it has seen.
        self._input_id = str(uuid.uuid4())
        content = [{"type": "text", "text": part} for part in prompt_parts(turn, self.setting.handle)]
        line = {
            "type": "user",
            "message": {"role": "user", "content": content},
            "uuid": self._input_id,
            "client_composed": True,  # no slash commands and no @files
        }
        return [Send(encode_line(line))]

    def on_object(self, fields: dict[str, Any]) -> list[Action] | None:
        match fields.get("type"), fields.get("subtype"):
            case "system", "init":
                return self._on_init(msgspec.convert(fields, _Init))
            case "system", "api_retry":
                retry = msgspec.convert(fields, _Retry)
                return [Log(f"retrying the model: {one_line(retry.error)}, HTTP {retry.error_status}")]
            case "assistant", _:
                return self._on_assistant(msgspec.convert(fields, _Assistant))
            case "rate_limit_event", _:
                self._limit = parse_or(fields.get("rate_limit_info"), _Limit, _Limit())
            case "control_request", _:
                return [_decline(msgspec.convert(fields, _Control))]
            case "result", _:
                return [self._usage(parse_or(fields, _Spend, _Spend())), *self._on_result(fields)]
            case None, _:
                return None
        # Tool output and the like is in Claude Code's own transcript, and does not belong in our log.
        return []

    def on_exit(self, code: int, stderr: str) -> list[Action]:
        return self.close(ConversationLost()) if self._resuming and _NOT_FOUND in stderr else []

    def _on_init(self, init: _Init) -> list[Action]:
        self._resuming = False
        if self.turn is None or init.session_id == self._session_id:
            return []
        self._session_id = init.session_id
        return [remember(Conversation(init.session_id))]

    def _on_assistant(self, event: _Assistant) -> list[Action]:
        self._api_error = event.error
        tools = [block.name for block in event.message.content if block.type == "tool_use"]
        return self.use_tool(tools[-1]) if tools else []

    def _usage(self, spend: _Spend) -> Usage:
        if spend.model_usage_since_last_result is None:
            cost = growth(spend.total_cost_usd, self._counted_usd)
        else:
            cost = sum(model.cost_usd for model in spend.model_usage_since_last_result.values())
        self._counted_usd = spend.total_cost_usd
        tokens = parse_or(spend.usage, _Tokens, _Tokens())
        read = tokens.input_tokens + tokens.cache_read_input_tokens + tokens.cache_creation_input_tokens
        return Usage(cost, read, tokens.output_tokens)

    def _on_result(self, fields: dict[str, Any]) -> list[Action]:
        try:
            result = msgspec.convert(fields, _Result)
        except msgspec.ValidationError as error:
            return self.close(Failure(f"its result is malformed: {error}", restart=True))
        # A background command that ends starts a turn of its own, which answers nobody.
        inputs = result.user_message_uuids
        if self._input_id not in inputs if inputs else result.origin is not None:
            return []
        denials = parse_or(result.permission_denials, list[_Denial], [])
        return [*map(_denied, denials[:_MAX_DENIALS]), *self._conclude(result)]

    def _conclude(self, result: _Result) -> list[Action]:
        if not result.is_error and result.subtype == "success":
            return self.close(Reply(result.result or ""))
        reason = one_line(result.result or "; ".join(result.errors) or result.subtype)
        signs = {result.api_error, result.api_error_status, self._api_error}
        if self._resuming and (
            result.startup_failure_reason == "resume_target_not_found" or _NOT_FOUND in reason
        ):
            return self.close(ConversationLost())
        if signs & {"no_credential", "authentication_failed", 401}:
            return self.refuse("logged_out", reason)
        if signs & {"usage_limit_reached", "rate_limit", "billing_error", 429}:
            resets_at = self._limit.resets_at if self._limit.status == "rejected" else None
            return self.refuse("usage_limit", reason, resets_at)
        return self.close(Failure(reason))


def _session_flag(command: tuple[str, ...]) -> str | None:
    # After a wrapper such as sh, -c means something else.
    flags = (*_SESSION_FLAGS, "-c", "-r") if command[0].endswith("claude") else _SESSION_FLAGS
    return next((word for word in command if word.partition("=")[0] in flags), None)


def _denied(denial: _Denial) -> Denied:
    given = parse_or(denial.tool_input, _ToolInput, _ToolInput())
    return Denied(one_line(denial.tool_name, 80), one_line(given.command or given.file_path or given.url))


def _decline(control: _Control) -> Send:
    """Claude Code asks only when the user's flags tell it to, and then waits for ever."""
    if control.request.subtype == "can_use_tool":
        verdict = {"behavior": "deny", "message": "The operator has not allowed this tool."}
        answer: dict[str, object] = {"subtype": "success", "response": verdict}
    else:
        answer = {"subtype": "error", "error": "not supported"}
    response = {**answer, "request_id": control.request_id}
    return Send(encode_line({"type": "control_response", "response": response}))
