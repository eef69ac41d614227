"""Claude Code's command line: the user's own flags, and those that keep its work inside a turn."""

from axsupervisor.protocols.base import Launch, Setting
from axsupervisor.protocols.claude_rules import path_pattern

_STREAM_FLAGS = (
    *("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
    *("--include-partial-messages", "--forward-subagent-text"),  # these show each model call's tokens
)
_SESSION_FLAGS = ("--continue", "--resume", "--session-id")
_MODE_FLAGS = ("--permission-mode", "--dangerously-skip-permissions")
_PROMPT_FLAGS = ("--permission-prompt-tool", "--permission-prompts")
_BUDGET_FLAG = "--max-budget-usd"
_SMALLEST_CAP_USD = 1e-6  # it refuses zero
_LATER_TOOLS = ("Monitor", "RemoteTrigger", "ScheduleWakeup", "Workflow")  # their work follows the answer
_DIALOG_TOOLS = ("AskUserQuestion", "EnterPlanMode", "ExitPlanMode")  # these need a person at a terminal
_FIXED_ENV = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1", "CLAUDE_CODE_DISABLE_CRON": "1"}
# Auto-memory is kept per folder, so it would carry one thread's words into another.
_DEFAULT_ENV = {"CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}


def build_launch(setting: Setting, session_id: str | None, cap_usd: float | None) -> Launch:
    command = setting.spec.command
    argv = [*command, *_STREAM_FLAGS]
    if not _find(command, _MODE_FLAGS):
        argv += ["--permission-mode", "manual"]  # or a settings file, which the agent may write, would choose
    if not _find(command, _PROMPT_FLAGS):
        argv += ["--permission-prompt-tool", "stdio"]  # its questions name the rule that would allow a call
    if cap_usd is not None:
        argv += [_BUDGET_FLAG, f"{max(cap_usd, _SMALLEST_CAP_USD):.9f}"]
    argv += ["--disallowedTools", *_LATER_TOOLS, *_DIALOG_TOOLS]
    # A rule, not --add-dir: that needs the folder to exist already, and grants more than reading.
    argv += ["--allowedTools", f"Read({path_pattern(setting.attachment_dir)}/**)", *setting.spec.allow_tools]
    if setting.outbox:
        argv += (f"{tool}({path_pattern(setting.outbox)}/**)" for tool in ("Read", "Edit"))
    if session_id:
        argv += ["--resume", session_id]
    defaults = {name: value for name, value in _DEFAULT_ENV.items() if name not in setting.env}
    return Launch(tuple(argv), defaults | _FIXED_ENV)


def session_flag(command: tuple[str, ...]) -> str | None:
    # After a wrapper such as sh, -c means something else.
    return _find(command, (*_SESSION_FLAGS, "-c", "-r") if command[0].endswith("claude") else _SESSION_FLAGS)


def own_cap_usd(command: tuple[str, ...]) -> float | None:
    """The user's own --max-budget-usd. One that is no number is left for Claude Code to refuse."""
    if not (word := _find(command, (_BUDGET_FLAG,))):
        return None
    try:
        return float(word.partition("=")[2] or command[command.index(word) + 1])
    except IndexError, ValueError:
        return None


def _find(command: tuple[str, ...], flags: tuple[str, ...]) -> str | None:
    return next((word for word in command if word.partition("=")[0] in flags), None)
