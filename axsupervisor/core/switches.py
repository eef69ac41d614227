"""Markers, environment settings and aX's control state, reduced to one gate and its reasons."""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import Literal
lazy from difflib import get_close_matches

from msgspec import Struct
from msgspec.structs import astuple, replace

from axsupervisor.core.model import Control
from axsupervisor.core.names import fold_name
from axsupervisor.core.text import one_line

ALL_VARIABLE = "AXSUPERVISOR_DISABLED"
LIST_VARIABLE = "AXSUPERVISOR_DISABLED_AGENTS"
_CONTROL, _NO_REPLY, _EMERGENCY = "aX control", "aX no_reply", "aX emergency_stop"
LOCKED_OUT = "aX's front proxy"
_VARIABLES = (ALL_VARIABLE, LIST_VARIABLE)
_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off", "")


class Gate(IntEnum):
    """Ordered, so that the strictest switch wins."""

    OPEN = 0
    HELD = 1  # the turn finishes; the queue waits
    BLOCKED = 2  # a switch cannot be understood: everything is killed, but the queue is kept
    DISABLED = 3


class Switch(Struct, frozen=True):
    kind: Literal["marker", "environment", "backend", "hold"]
    gate: Gate
    source: str  # a path, or where else it was set
    reason: str = ""
    until: float | None = None
    by: str = ""

    @property
    def label(self) -> str:
        if self.gate is Gate.HELD:
            return "held"
        return f"{self.kind}-{'disabled' if self.gate is Gate.DISABLED else 'unclear'}"

    def describe(self) -> str:
        return f"{self.label} ({self.source}{': ' if self.reason else ''}{self.reason})"


def strictest(switches: Iterable[Switch]) -> Gate:
    return max((switch.gate for switch in switches), default=Gate.OPEN)


def backend_switches(control: Control, emergency_reason: str | None) -> tuple[Switch, ...]:
    switches = []
    if control.disabled or control.no_reply:
        source = _CONTROL if control.disabled else _NO_REPLY
        switches.append(
            Switch("backend", Gate.DISABLED, source, control.reason, control.until, control.scopes)
        )
    if control.locked_out:
        reason = "it answers this agent with web pages, as it does for one that is disabled"
        switches.append(Switch("backend", Gate.DISABLED, LOCKED_OUT, reason))
    if emergency_reason is not None:
        switches.append(Switch("backend", Gate.DISABLED, _EMERGENCY, emergency_reason))
    return tuple(switches)


def control_behind(switches: Iterable[Switch], *, routing_only: bool) -> Control:
    """With `emergency_behind`, the inverse of `backend_switches`."""
    by_source = {each.source: each for each in switches if each.kind == "backend"}
    control = Control(routing_only=routing_only, locked_out=LOCKED_OUT in by_source)
    if not (off := by_source.get(_CONTROL) or by_source.get(_NO_REPLY)):
        return control
    is_disabled = off.source == _CONTROL
    return replace(
        control,
        disabled=is_disabled,
        no_reply=not is_disabled,
        reason=off.reason,
        until=off.until,
        scopes=off.by,
    )


def emergency_behind(switches: Iterable[Switch]) -> str | None:
    return next((each.reason for each in switches if each.source == _EMERGENCY), None)


class Assignment(Struct, frozen=True):
    """One NAME=value, or one line that is none (`name` is None)."""

    where: str  # such as "line 3"
    name: str | None
    value: str | None


class EnvSwitches(Struct, frozen=True):
    everyone: tuple[Switch, ...] = ()
    named: dict[str, Switch] = {}
    ignored: tuple[str, ...] = ()  # settings without effect, for `status`

    def of(self, name: str) -> tuple[Switch, ...]:
        return (*self.everyone, self.named[name]) if name in self.named else self.everyone


def read_environment(source: str, assignments: Iterable[Assignment]) -> EnvSwitches:
    """Only a short list of words means "run"; whatever is unclear blocks."""
    everyone: list[Switch] = []
    ignored: list[str] = []
    last: dict[str, Assignment] = {}
    for item in assignments:
        name = (item.name or "").upper()
        if complaint := _complaint(name, item.value):
            everyone.append(Switch("environment", Gate.BLOCKED, source, f"{item.where}: {complaint}"))
        elif name not in _VARIABLES:
            ignored.append(f"{source} {item.where}: {one_line(name, 60)} is not a switch")
        else:
            if name in last and last[name].value != item.value:
                ignored.append(f"{source} {last[name].where}: {item.where} overrides it")
            last[name] = item
    values = {name: (item.value or "").strip().lower() for name, item in last.items()}
    if values.get(ALL_VARIABLE) in _ON:
        everyone.append(Switch("environment", Gate.DISABLED, source, f"{ALL_VARIABLE} is on"))
    listed = Switch("environment", Gate.DISABLED, source, f"listed in {LIST_VARIABLE}")
    named = dict.fromkeys(_entries(values.get(LIST_VARIABLE, "")), listed)
    return EnvSwitches(tuple(everyone), named, tuple(ignored))


def _entries(value: str) -> list[str]:
    return [fold_name(entry) for entry in re.split(r"[\s,;]+", value) if entry]


def _complaint(name: str, value: str | None) -> str | None:
    if not name or value is None or not name.isprintable():
        return "expected NAME=value"
    if "\n" in value or "\r" in value:
        return "a quote is not closed on this line"
    if ALL_VARIABLE in value.upper() or (ALL_VARIABLE in name and not name.startswith(ALL_VARIABLE)):
        return "a switch must start its own line"
    if name == ALL_VARIABLE and value.strip().lower() not in _ON + _OFF:
        return f"{name} must be 1, true, yes or on, or else 0, false, no or off"
    if name == LIST_VARIABLE and not all(re.fullmatch(r"[\w-]+", entry) for entry in _entries(value)):
        return f"{name} must be agent names with commas between them"
    for spelling in (name, f"AXSUPERVISOR_{name}") if name not in _VARIABLES else ():
        if nearest := get_close_matches(spelling, _VARIABLES, n=1, cutoff=0.87):
            return f"unknown setting {one_line(name, 60)}; did you mean {nearest[0]}?"
    return None


class OffTimes(Struct, frozen=True):
    """By aX's clock, until when the agent was last disabled. What was sent before that never runs."""

    local: float = 0.0
    backend: float = 0.0
    locked_out: float = 0.0

    def as_of(self, now: float) -> OffTimes:
        """Without the times that lie ahead since a clock was set back, and would drop what is new."""
        return OffTimes(*(end if end < now + 60 else 0.0 for end in astuple(self)))


def origin_of(switch: Switch) -> Literal["local", "backend", "locked_out"]:
    """The field of `OffTimes` that a switch which disables belongs to."""
    if switch.kind != "backend":
        return "local"
    return "locked_out" if switch.source == LOCKED_OUT else "backend"


def disabling(switches: Iterable[Switch]) -> list[Switch]:
    """Those that are sure come first."""
    on = (switch for switch in switches if switch.gate is Gate.DISABLED)
    return sorted(on, key=lambda switch: origin_of(switch) == "locked_out")
