"""`codex exec --json`: a process per turn, which resumes its thread's conversation."""

import re
import time
from typing import Any

import msgspec
from msgspec import Struct

from axsupervisor.core.config import AgentSpec
from axsupervisor.core.text import one_line
from axsupervisor.protocols.base import (
    Action,
    CloseInput,
    ConversationLost,
    Failure,
    Launch,
    Lifetime,
    Reply,
    Send,
    Setting,
    Tokens,
    Turn,
    Usage,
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
from axsupervisor.protocols.reset_time import reset_time

_FLAGS = ("--json", "--skip-git-repo-check")
_PROGRAM = re.compile(r"(^|/)codex([@.][^/]*)?$")
_SKILL_SIGN = re.compile(r"\$(?=[\w-]*[^\W\d])")
_WIDE_DOLLAR = "\N{FULLWIDTH DOLLAR SIGN}"
_USAGE_LIMIT = re.compile(r"hit your usage limit|429 Too Many Requests|Quota exceeded|out of credits", re.I)
_LOGGED_OUT = re.compile(r"401 Unauthorized|Missing environment variable|(sign|log) in again", re.I)
_NOT_FOUND = re.compile(r"no rollout found|(thread|session) not found|no saved session", re.I)


class _Started(Struct):
    thread_id: SessionId


class _Item(Struct):
    type: str
    text: str = ""


class _Error(Struct):
    message: str = "no reason given"


class _Totals(Struct):
    input_tokens: Tokens
    output_tokens: Tokens


class CodexAdapter(ConversationAdapter):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._conversation: Conversation | None = None
        self._resuming = False
        self._answer = ""

    @classmethod
    def lifetime(cls, spec: AgentSpec) -> Lifetime:
        return Lifetime.ONE_TURN

    def launch(self, turn: Turn | None) -> Launch:
        self._conversation = recall_argument(turn)
        self._resuming = self._conversation is not None
        command = _with_exec(self.setting.spec.command)
        resume = ("resume", self._conversation.id) if self._conversation else ()
        return Launch((*command, *(flag for flag in _FLAGS if flag not in command), *resume, "-"))

    def begin(self, turn: Turn) -> list[Action]:
        self.open(turn)
        # Codex runs a skill whose $name is anywhere in the prompt, and has no switch for that.
        prompt, found = _SKILL_SIGN.subn(_WIDE_DOLLAR, "".join(prompt_parts(turn, self.setting.handle)))
        if found:
            prompt += f" Above, {_WIDE_DOLLAR} stands for the plain dollar sign."
        return [Send(prompt.encode()), CloseInput()]

    def on_object(self, fields: dict[str, Any]) -> list[Action] | None:
        if self.turn is None:
            return None
        match fields.get("type"):
            case "thread.started":
                return self._on_started(msgspec.convert(fields, _Started))
            case "item.started" | "item.updated" | "item.completed":
                return self._on_item(msgspec.convert(fields.get("item"), _Item))
            case "turn.completed":
                return [*self._count(fields.get("usage")), *self.close(Reply(self._answer))]
            case "turn.failed":
                return self._on_failed(parse_or(fields.get("error"), _Error, _Error()).message)
            case "turn.started":
                return []
        return None

    def on_exit(self, code: int, stderr: str) -> list[Action]:
        return self.close(ConversationLost()) if self._resuming and _NOT_FOUND.search(stderr) else []

    def _on_started(self, started: _Started) -> list[Action]:
        self._resuming = False
        # Asked to resume a name that it does not know, Codex starts a new thread without a word.
        if self._conversation and self._conversation.id == started.thread_id:
            return []
        self._conversation = Conversation(started.thread_id)
        return [remember(self._conversation)]

    def _on_item(self, item: _Item) -> list[Action] | None:
        match item.type:
            case "agent_message":
                self._answer = item.text  # earlier ones are commentary
                return []
            case "error":
                return None
            case "reasoning" | "todo_list":
                return []
        return self.use_tool(item.type)

    def _count(self, usage: object) -> list[Action]:
        before = self._conversation
        try:
            totals = msgspec.convert(usage, _Totals)
        except msgspec.ValidationError:
            return []
        if before is None:
            return []
        self._conversation = Conversation(before.id, 0.0, totals.input_tokens, totals.output_tokens)
        gained = Usage(
            input_tokens=int(growth(totals.input_tokens, before.input_tokens)),
            output_tokens=int(growth(totals.output_tokens, before.output_tokens)),
        )
        return [remember(self._conversation), gained]

    def _on_failed(self, message: str) -> list[Action]:
        reason = one_line(message, 600)
        if _USAGE_LIMIT.search(reason):
            return self.refuse(
                "usage_limit", reason, reset_time(reason, time.time(), self.setting.env.get("TZ"))
            )
        if _LOGGED_OUT.search(reason):
            return self.refuse("logged_out", reason)
        return self.close(Failure(reason))


def _with_exec(command: tuple[str, ...]) -> tuple[str, ...]:
    """Put `exec` between the program, which may follow a launcher such as npx, and the user's flags."""
    program = next((index for index, word in enumerate(command) if _PROGRAM.search(word)), 0)
    if "exec" in command[program + 1 :]:
        return command
    flags = next((i for i in range(program + 1, len(command)) if command[i].startswith("-")), len(command))
    return (*command[:flags], "exec", *command[flags:])
