"""Claude Code in stream-json mode. A process holds one conversation, and can take follow-ups in a turn."""

import json
import math
import uuid
from typing import Any

import msgspec
from msgspec.structs import asdict, astuple, replace

from axsupervisor.core.config import AgentSpec
from axsupervisor.core.replies import is_silence
from axsupervisor.protocols import claude_meter as meter
from axsupervisor.protocols import claude_wire as wire
from axsupervisor.protocols.base import (
    MAX_REPLY_BYTES,
    TOO_MUCH_OUTPUT,
    Action,
    Denied,
    Launch,
    Lifetime,
    Log,
    Question,
    Reply,
    Retire,
    Send,
    Setting,
    Stopped,
    ToolCalled,
    ToolEnded,
    Turn,
    Unasked,
    Usage,
    encode_line,
    parse_or,
)
from axsupervisor.protocols.claude_launch import build_launch, own_cap_usd, session_flag
from axsupervisor.protocols.claude_rules import narrowest_rules
from axsupervisor.protocols.claude_sources import read_at_start
from axsupervisor.protocols.conversation import (
    NOT_APPROVED,
    Conversation,
    ConversationAdapter,
    recall_argument,
)
from axsupervisor.protocols.passages import Passages
from axsupervisor.protocols.prompt import prompt_parts
from axsupervisor.protocols.tool_reports import NOT_ALLOWED, claude_results
from axsupervisor.protocols.trouble import Trouble, diagnose

_NOT_FOUND = "No conversation found with session ID"
_MAX_DENIALS = 50
_MAX_PRICE_REQUESTS = 10  # for one turn, since some models have no price
_CAP_TOLERANCE_USD = 1e-6
# Claude Code's own names for an error, which count where its words and status say nothing.
_TROUBLES: dict[str | None, Trouble] = {
    "request_forbidden": "unknown",  # as a firewall may answer one conversation
    "no_credential": "logged_out",
    "authentication_failed": "logged_out",
    "oauth_org_not_allowed": "logged_out",
    "account_on_hold": "logged_out",
    "verification_required": "logged_out",
    "cloud_credential_error": "logged_out",
    "usage_limit_reached": "usage_limit",
    "rate_limit": "usage_limit",
    "billing_error": "usage_limit",
    "overloaded": "model_unavailable",
    "model_not_found": "model_unavailable",
    "connection_failed": "model_unavailable",
    "invalid_request": "rejected",
}


class ClaudeAdapter(ConversationAdapter):
    TAKES_FOLLOW_UPS = HAS_SPARES = True
    SELF_CONTAINED_TOOLS = frozenset(
        ("Read", "Glob", "Grep", "Edit", "Write", "NotebookEdit", "WebFetch", "WebSearch", "ToolSearch")
    )

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._conversation_id: str | None = None
        self._resuming = False
        self._own_cap_usd = own_cap_usd(setting.spec.command)
        self._cap_left_usd: float | None = None  # its cap counts from the start of the process
        self._meter = meter.Meter({})
        self._price_requests = 0
        self._unanswered: set[str] = set()  # the ids of the turn's inputs
        self._answers: list[str] = []  # to inputs whose follow-up came too late to join them
        self._questions: dict[str, wire.Request] = {}
        self._api_error: str | None = None
        self._limit = wire.Limit()
        self._call_id = ""  # the latest model call that is not a subagent's
        self._stop_reason: str | None = None  # why that call ended
        self._asked_about: set[str] = set()

    @classmethod
    def lifetime(cls, spec: AgentSpec) -> Lifetime:
        return Lifetime.WHILE_USED

    def launch(self, turn: Turn | None) -> Launch:
        self.conversation = recall_argument(turn)
        self._resuming = self.conversation is not None
        self._cap_left_usd = self._cap_for(turn) if turn else None
        session_id = self.conversation.id if self.conversation else None
        return build_launch(self.setting, session_id, self._cap_left_usd)

    def launch_spare(self, budget_usd: float) -> Launch:
        self._cap_left_usd = min(budget_usd, math.inf if self._own_cap_usd is None else self._own_cap_usd)
        return replace(
            build_launch(self.setting, None, self._cap_left_usd), reads=tuple(read_at_start(self.setting))
        )

    def accepts(self, turn: Turn) -> bool:
        wanted, left = self._cap_for(turn), self._cap_left_usd
        if wanted is None or left is None:
            is_cap_right = wanted is left
        else:
            is_cap_right = math.isclose(wanted, left, abs_tol=_CAP_TOLERANCE_USD)
        if self._conversation_id is None:
            return is_cap_right and not turn.conversation
        return is_cap_right and turn.conversation_id == self._conversation_id and not turn.is_afresh

    def begin(self, turn: Turn) -> list[Action]:
        self.open(turn)
        if flag := session_flag(self.setting.spec.command):
            reason = f'remove {flag} from its "command", or all conversations would be one'
            return self.fail(reason, restart=True)
        self._conversation_id, self._api_error, self._limit = turn.conversation_id, None, wire.Limit()
        self._meter, self._stop_reason, self._asked_about = meter.Meter(turn.rates), None, set()
        self._unanswered, self._answers, self._questions, self._price_requests = set(), [], {}, 0
        return self._send(turn, is_follow_up=False)

    def join(self, follow_up: Turn) -> list[Action]:
        return self._send(follow_up, is_follow_up=True) if self.turn and not self.is_interrupted else []

    def decide(self, key: str, *, allow: bool) -> list[Action]:
        if not (call := self._questions.pop(key, None)):
            return []
        if allow:
            self.calls.allow(call.tool_use_id, call.tool_name)
        verdict = {"behavior": "allow"} if allow else {"behavior": "deny", "message": NOT_APPROVED}
        return [wire.respond(key, subtype="success", response=verdict)]

    def _send(self, turn: Turn, *, is_follow_up: bool) -> list[Action]:
        # New for each attempt, since Claude Code skips an input whose id it has seen.
        self._unanswered.add(input_id := str(uuid.uuid4()))
        parts = prompt_parts(turn, self.setting, is_follow_up=is_follow_up)
        content = [{"type": "text", "text": part} for part in parts]
        line = {
            "type": "user",
            "message": {"role": "user", "content": content},
            "uuid": input_id,
            "client_composed": True,  # no slash commands and no @files
        }
        return [Send(encode_line(line))]

    def interrupt(self) -> list[Action]:
        if self.turn is None:
            return []
        self.is_interrupted = True
        return [wire.request("stop", subtype="interrupt", cancel_queued=True)]

    def on_object(self, fields: dict[str, Any]) -> list[Action] | None:
        match fields.get("type"), fields.get("subtype"):
            case "system", "init":
                return self._on_init(msgspec.convert(fields, wire.Init))
            case "system", "hook_started" if fields.get("hook_event") in ("SessionStart", "Setup"):
                self.acts_at_start = True
            case "system", "api_retry":
                retry = msgspec.convert(fields, wire.Retry)
                return [Log(f"retrying the model: {self.brief(retry.error)}, HTTP {retry.error_status}")]
            case "stream_event", _ if not fields.get("parent_tool_use_id"):
                return self._on_stream(msgspec.convert(fields.get("event"), wire.StreamEvent))
            case "assistant", _:
                return self._on_assistant(msgspec.convert(fields, wire.Assistant))
            case "user", _ if self.turn:
                return [*claude_results(fields.get("message")), *self._ask_for_prices()]
            case "control_response", _ if self.turn:
                return self._on_prices(parse_or(fields.get("response"), wire.Answer, None))
            case "rate_limit_event", _:
                self._limit = parse_or(fields.get("rate_limit_info"), wire.Limit, wire.Limit())
            case "control_request", _:
                return self._on_request(msgspec.convert(fields, wire.Control))
            case "control_cancel_request", _ if self._questions.pop(
                key := str(fields.get("request_id")), None
            ):
                return [Unasked(key)]
            case "command_lifecycle", _ if self.is_interrupted and fields.get("state") == "cancelled":
                return self.close(Stopped(self.has_acted), retire=True)  # a turn not yet begun has no result
            case "result", _:
                return [*self._settle(parse_or(fields, wire.Spend, wire.Spend())), *self._on_result(fields)]
            case None, _:
                return None
        # Tool output and the like is in Claude Code's own transcript, and does not belong in our log.
        return []

    def on_exit(self, code: int, stderr: str) -> list[Action]:
        return self.lose(_NOT_FOUND) if self.turn and self._resuming and _NOT_FOUND in stderr else []

    def _cap_for(self, turn: Turn) -> float | None:
        return min((cap for cap in (turn.budget_usd, self._own_cap_usd) if cap is not None), default=None)

    def _on_init(self, init: wire.Init) -> list[Action]:
        self._resuming = False
        if self.turn is None:
            return [Retire()]  # it has begun a turn that nobody asked for
        if self.conversation and self.conversation.id == init.session_id:
            return []
        return self.keep(Conversation(init.session_id))

    def _on_stream(self, event: wire.StreamEvent) -> list[Action]:
        if event.type == "message_start" and event.message:
            self._enter_call(event.message.id)
            return self._count(event.message, event.message.usage)
        if event.type == "message_delta" and event.delta:
            self._stop_reason = event.delta.stop_reason
            return self._count(wire.Message(self._call_id), event.usage)
        return (
            self._ask_for_prices() if (event.type, self._stop_reason) == ("message_stop", "tool_use") else []
        )

    def _ask_for_prices(self) -> list[Action]:
        """A guess stops no turn, and each worker's own cap knows nothing of what the others spend."""
        if not (self.turn and self._meter.is_guessing) or self._price_requests >= _MAX_PRICE_REQUESTS:
            return []
        self._price_requests += 1
        return [wire.request(f"prices-{uuid.uuid4()}", subtype="get_usage", skip_behaviors=True)]

    def _on_prices(self, answer: wire.Answer | None) -> list[Action]:
        learned = meter.rates(answer.response.session.model_usage) if answer else []
        return [*learned, *self._meter.learn(learned)]

    def _enter_call(self, call_id: str) -> None:
        if call_id != self._call_id:
            if self._stop_reason != "max_tokens":  # after that it goes on in mid-sentence
                self.answer.end()
            self._call_id, self._stop_reason = call_id, None

    def _on_assistant(self, event: wire.Assistant) -> list[Action]:
        message, is_main = event.message, event.parent_tool_use_id is None
        if is_main:
            self._api_error = event.error
            self._enter_call(message.id)
        actions = self._count(message, message.usage)
        for block in message.content:
            if block.type == "tool_use":
                actions += self.use_tool(block.id, block.name)
                actions += [ToolCalled(block.id, block.name, block.input)] if self.turn else []
            elif is_main and not event.error:
                self.answer.add(block.text)
        return actions + (self.close(TOO_MUCH_OUTPUT) if len(self.answer) > MAX_REPLY_BYTES else [])

    def _count(self, message: wire.Message, usage: object) -> list[Action]:
        if self.turn is None or (tokens := parse_or(usage, wire.CallTokens, None)) is None:
            return []
        return [*self._meter.count(message.id, message.model, meter.with_output(tokens, message.content))]

    def _on_request(self, control: wire.Control) -> list[Action]:
        """It waits for ever for an answer."""
        if control.request.subtype != "can_use_tool":
            return [wire.respond(control.request_id, subtype="error", error="not supported")]
        if self.turn and self.turn.may_ask and not self.is_interrupted:
            call = self._questions[control.request_id] = control.request
            self.calls.deny(call.tool_use_id)  # until it is allowed
            self._asked_about.add(call.tool_use_id)
            return [
                ToolCalled(call.tool_use_id, call.tool_name, call.input),
                Question(
                    control.request_id, call.tool_use_id, self.brief(call.tool_name, 80), _in_full(call.input)
                ),
            ]
        verdict = {"behavior": "deny", "message": "The operator has not allowed this tool."}
        answer = wire.respond(control.request_id, subtype="success", response=verdict)
        return [*self._deny(control.request), answer]

    def _deny(self, call: wire.Request) -> list[Action]:
        self.calls.deny(call.tool_use_id)
        if call.tool_use_id in self._asked_about:
            return []
        ended = ToolEnded(call.tool_use_id, "denied", NOT_ALLOWED)
        if len(self._asked_about) >= _MAX_DENIALS:
            return [ended]
        self._asked_about.add(call.tool_use_id)
        given = parse_or(call.input, wire.ToolInput, wire.ToolInput())
        detail = self.brief(
            given.command or given.file_path or given.notebook_path or given.path or given.url
        )
        rules = narrowest_rules(call, self.setting.workdir)
        return [ended, *(Denied(self.brief(rule), detail) for rule in rules)]

    def _settle(self, spend: wire.Spend) -> list[Action]:
        """The true cost since the last result. Where that cannot be told, the estimate stands."""
        since = spend.model_usage_since_last_result
        session = replace(meter.total(spend.session), cost_usd=spend.total_cost_usd)
        usage = self._gain(session) if since is None else meter.total(since)
        counted = self.amend(**asdict(session)) if session.cost_usd else []
        if usage is None:
            return counted
        self._meter = meter.Meter(self.turn.rates if self.turn else {})
        if self._cap_left_usd is not None:
            self._cap_left_usd -= usage.cost_usd
        return [*counted, *meter.rates(spend.session if since is None else since), usage]

    def _gain(self, session: Usage) -> Usage | None:
        """The session's totals go on across processes, but fall back when one is killed."""
        before = self.conversation or Conversation("new")
        gain = Usage(
            session.cost_usd - before.cost_usd,
            session.input_tokens - before.input_tokens,
            session.output_tokens - before.output_tokens,
        )
        return gain if gain.cost_usd > 0 and min(astuple(gain)) >= 0 else None

    def _on_result(self, fields: dict[str, Any]) -> list[Action]:
        try:
            result = msgspec.convert(fields, wire.Result)
        except msgspec.ValidationError as error:
            return self.fail(f"its result is malformed: {error}", restart=True)
        inputs = result.user_message_uuids
        if self.turn is None or (
            self._unanswered.isdisjoint(inputs) if inputs else result.origin is not None
        ):
            return []
        self._unanswered = self._unanswered.difference(inputs) if inputs else set()
        # A deny rule, or the user's own permission mode, refuses without asking us.
        unasked = [
            wire.Request(tool_name=denial.tool_name, tool_use_id=denial.tool_use_id, input=denial.tool_input)
            for denial in parse_or(result.permission_denials, list[wire.Denial], list[wire.Denial]())
        ]
        return [
            *(action for call in unasked for action in self._deny(call)),
            *self._conclude(self.turn, result),
        ]

    def _conclude(self, turn: Turn, result: wire.Result) -> list[Action]:
        written = self.answer.closing
        if not result.is_error and result.subtype == "success":
            # `result` is the last model call's text alone, which may be none of the answer, or its end.
            last = result.result or ""
            self._answers.append(written if written.rstrip().endswith(last.rstrip()) else last)
            if self._unanswered and not self.is_interrupted:
                self.answer = Passages()
                return []
            *earlier, last = self._answers
            said = [each for each in self._answers if not is_silence(each)] if earlier else [last]
            return self.close(Reply("\n\n".join(said)), retire=bool(self._unanswered))
        is_capped = result.subtype == "error_max_budget_usd"
        if (is_capped or self.is_interrupted) and self._stop_reason == "end_turn" and len(self.answer):
            return self.close(Reply(written), retire=True)  # it is finished, and paid for
        if self.is_interrupted or (is_capped and self._cap_for(turn) == turn.budget_usd):
            return self.close(Stopped(self.has_acted), retire=True)
        reason = result.result or "; ".join(result.errors) or result.subtype
        if self._resuming and (
            result.startup_failure_reason == "resume_target_not_found" or _NOT_FOUND in reason
        ):
            return self.lose(reason, retire=True)
        if is_capped or result.subtype == "error_max_turns":  # the user's own limits for one turn
            return self.fail(reason, restart=bool(self._unanswered))
        named = _TROUBLES.get(result.api_error) or _TROUBLES.get(self._api_error, "unknown")
        resets_at = self._limit.resets_at if self._limit.status == "rejected" else None
        # After an error it may have fallen back to an older model, for as long as the process lives.
        return self.give_up(diagnose(reason, result.api_error_status, named), reason, resets_at, retire=True)


def _in_full(given: object) -> str:
    """A plain command reads best as it is. Its description is the model's claim, and no part of what runs."""
    match given:
        case {"command": str(command), **rest} if rest.keys() <= {"description", "timeout"}:
            return command
    return json.dumps(given, indent=2, ensure_ascii=False)
