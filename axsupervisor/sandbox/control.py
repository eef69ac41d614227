"""aX's control state: three flags, each set per scope and each with an optional end.

Any scope can raise a flag and none can lift another's, except that a narrower scope's explicit
`routing_only: false` overrides the wider ones.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec

from axsupervisor.sandbox.wire import Json, invalid, iso, refuse
from axsupervisor.sandbox.world import Agent

LONGEST_REASON = 200
DEFAULT_LIMITS = {
    "user_hourly_limit": 30,
    "user_daily_limit": 200,
    "agent_hourly_limit": 500,
    "agent_daily_limit": 10000,
}
# Each flag and the name its reason has in a patch.
FLAGS = {"disabled": "reason", "no_reply": "no_reply_reason", "routing_only": "routing_only_reason"}


class Patch(msgspec.Struct, omit_defaults=True):
    scope: Literal["agent", "workspace", "global", "managed"] = "agent"
    target_slug: str | None = None
    disabled: bool | None = None
    reason: str | None = None
    disabled_until: datetime | None = None
    no_reply: bool | None = None
    no_reply_reason: str | None = None
    no_reply_until: datetime | None = None
    routing_only: bool | None = None
    routing_only_reason: str | None = None
    routing_only_until: datetime | None = None
    user_hourly_limit: int | None = None
    user_daily_limit: int | None = None
    agent_hourly_limit: int | None = None
    agent_daily_limit: int | None = None


class Setting(NamedTuple):
    on: bool
    reason: str | None
    until: float | None


@dataclass(slots=True)
class Layer:
    flags: dict[str, Setting] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)


class Controls:
    def __init__(self) -> None:
        self._layers: dict[tuple[str, str], Layer] = {}

    def apply(self, agent: Agent, patch: Patch, now: float) -> None:
        settings = _checked_settings(patch, now)
        limits = {name: value for name in DEFAULT_LIMITS if (value := getattr(patch, name)) is not None}
        reasons = {flag: text for flag, name in FLAGS.items() if (text := getattr(patch, name)) is not None}
        if not (settings or limits or reasons):
            raise refuse(400, "No control fields provided")
        target = dict(_scopes(agent))[patch.scope]
        if patch.scope == "managed" and patch.target_slug:
            target = patch.target_slug.lower()
        layer = self._layers.setdefault((patch.scope, target), Layer())
        layer.limits.update(limits)
        layer.flags.update(settings)
        for flag in reasons.keys() & layer.flags.keys():
            layer.flags[flag] = layer.flags[flag]._replace(reason=reasons[flag])

    def why_disabled(self, agent: Agent, now: float) -> str | None:
        """The text of the 403 that the agent's token gets, or None while it is enabled."""
        raised = _raised(self._layers_of(agent), "disabled", now)
        return (_latest(raised, "reason") or "Agent is disabled") if raised else None

    def state(self, agent: Agent, now: float, *, bulk: bool = False) -> Json:
        layers = self._layers_of(agent)
        managed = "managed" if bulk else f"managed:{agent.name.lower()}"
        state: Json = {}
        for flag in FLAGS:
            raised = _raised(layers, flag, now)
            until = _latest(raised, "until")
            state["is_disabled" if flag == "disabled" else flag] = bool(raised)
            state[f"{flag}_reason"] = _latest(raised, "reason")
            state[f"{flag}_by"] = [managed if scope == "managed" else scope for scope in raised]
            state[f"{flag}_until"] = iso(until) if until else None
        state |= DEFAULT_LIMITS
        for layer in layers.values():
            state |= layer.limits
        state["legacy_cache"] = {"status": None, "disabled": False, "paused": False, "blocking_keys": []}
        return state

    def _layers_of(self, agent: Agent) -> dict[str, Layer]:
        if not self._layers:
            return {}
        return {key[0]: self._layers[key] for key in _scopes(agent) if key in self._layers}


def _scopes(agent: Agent) -> list[tuple[str, str]]:
    """Widest first."""
    return [
        ("global", ""),
        ("workspace", agent.space_id),
        ("managed", agent.name.lower()),
        ("agent", agent.id),
    ]


def _raised(layers: dict[str, Layer], flag: str, now: float) -> dict[str, Setting]:
    raised: dict[str, Setting] = {}
    for scope, layer in layers.items():
        setting = layer.flags.get(flag)
        if setting is None:
            continue
        if setting.on and (setting.until is None or setting.until > now):
            raised[scope] = setting
        elif not setting.on and flag == "routing_only":
            raised.clear()
    return raised


def _latest(raised: dict[str, Setting], part: str) -> Any:
    """That part of the narrowest setting which has it."""
    return next(filter(None, (getattr(setting, part) for setting in reversed(raised.values()))), None)


def _checked_settings(patch: Patch, now: float) -> dict[str, Setting]:
    if patch.disabled and (patch.no_reply or patch.routing_only):
        raise invalid("disabled cannot be combined with no_reply or routing_only")
    settings = {}
    for flag, reason_name in FLAGS.items():
        on, reason, end = getattr(patch, flag), getattr(patch, reason_name), getattr(patch, f"{flag}_until")
        until = end and end.replace(tzinfo=end.tzinfo or UTC).timestamp()
        if until is not None and not on:
            raise invalid(f"{flag}_until requires {flag}=true")
        if until is not None and until <= now:
            raise invalid(f"{flag}_until must be in the future")
        if reason and on is False:
            raise invalid(f"{reason_name} cannot be set when {flag}=false")
        if reason and len(reason) > LONGEST_REASON:
            raise invalid(f"String should have at most {LONGEST_REASON} characters", "body", reason_name)
        if on is not None:
            settings[flag] = Setting(on, reason, until)
    return settings
