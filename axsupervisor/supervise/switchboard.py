"""One agent's switches: which are on, a record of each change, and until when it was last off."""

import math
from collections.abc import Callable

import structlog
from msgspec.structs import replace

from axsupervisor.core.record import AgentRecord, SwitchState
from axsupervisor.core.switches import (
    Gate,
    OffTimes,
    Switch,
    backend_switches,
    control_behind,
    disabling,
    emergency_behind,
    origin_of,
    strictest,
)
from axsupervisor.host.clock import Clock
from axsupervisor.host.markers import Places, Scan, lifted_at
from axsupervisor.host.tasks import Tasks
from axsupervisor.relay.control import EmergencyStop
from axsupervisor.store.store import Store
from axsupervisor.store.switch_log import SwitchLog

log = structlog.get_logger()
# `command > file` leaves the file empty for a moment, which must not pass for "run".
_SETTLE_S = 0.25
_LATE_EVENT_S = 30


class Switchboard:
    def __init__(
        self,
        record: AgentRecord,
        places: Places,
        *,
        tasks: Tasks,
        store: Store,
        switch_log: SwitchLog,
        clock: Clock,
        emergency: EmergencyStop,
        look_again: Callable[[], None],
    ) -> None:
        self._record = record
        self.places = places
        self._tasks = tasks
        self._store = store
        self._switch_log = switch_log
        self._clock = clock
        self._emergency = emergency
        self._look_again = look_again
        self._local: tuple[Switch, ...] = ()
        self._seen: tuple[tuple[Switch, ...], Gate] = (), Gate.OPEN
        self._settling_until = 0.0
        self._lifted_at = -math.inf
        self.gate = Gate.OPEN

    @property
    def switches(self) -> tuple[Switch, ...]:
        return self._record.switches.on

    def recover(self) -> bool:
        """Take over what the store missed. Returns whether a switch emptied the queue in that time."""
        stored, logged = self._record.switches, self._switch_log.state_of(self._record.name)
        if not logged or logged.changes <= stored.changes:
            return False
        self._record.switches = logged
        # Or the older state would come back as a new switch, and drop what was sent since.
        self._record.control = control_behind(logged.on, routing_only=self._record.control.routing_only)
        if not self._emergency.was_tried:
            self._emergency.reason = emergency_behind(logged.on)
        self._store.save_agent(self._record)
        return logged.last_drop > stored.changes

    def off_times(self, *, is_live: bool) -> OffTimes:
        """aX filters a live event by its own switches, and only one that was slow can be from before ours."""
        now = self._clock.now()
        times = self._record.switches.off_times.as_of(now.ax)
        if not is_live:
            return times
        return OffTimes(local=times.local) if now.uptime - self._lifted_at < _LATE_EVENT_S else OffTimes()

    def differs(self, scan: Scan, is_blank: bool) -> bool:
        return bool(self._settling_until) or self._local != (() if is_blank else scan.switches(self.places))

    def look(self, scan: Scan | None) -> Gate:
        """What the switches now ask for. Without a scan, the last one stands."""
        if scan:
            local = scan.switches(self.places)
            if self._local and _by_environment(self._local) and not _by_environment(local):
                self._settling_until = self._clock.now().uptime + _SETTLE_S
                self._tasks.later(_SETTLE_S + 0.01, self._look_again)
            elif self._settling_until and self._clock.now().uptime >= self._settling_until:
                self._settling_until = 0.0
            self._local = local
        switches = self._local + backend_switches(self._record.control, self._emergency.reason)
        self._seen = switches, max(strictest(switches), Gate.BLOCKED if self._settling_until else Gate.OPEN)
        return self._seen[1]

    def commit(self) -> bool:
        """Make the last look the agent's state. Returns whether that changed anything."""
        (switches, gate), before = self._seen, self._record.switches
        has_changed, self.gate = gate is not self.gate or switches != before.on, gate
        if switches != before.on:
            self._record_change(before, switches)
        return has_changed

    def _record_change(self, before: SwitchState, switches: tuple[Switch, ...]) -> None:
        old, new = ({(each.gate, each.source): each for each in side} for side in (before.on, switches))
        lifted = [switch for key, switch in old.items() if key not in new]
        off_times, changes = before.off_times.as_of(self._clock.now().ax), before.changes + 1
        for switch in disabling(lifted):
            origin, self._lifted_at = origin_of(switch), self._clock.now().uptime
            off_times = replace(off_times, **{origin: max(getattr(off_times, origin), self._end_of(switch))})
        last_drop = changes if disabling(switches) else before.last_drop
        self._record.switches = state = SwitchState(switches, off_times, changes, last_drop)
        self._store.save_agent(self._record)
        self._switch_log.put(self._record.name, state)
        self._tasks.start(self._switch_log.save)
        for switch in lifted:
            self._log_change(switch, is_on=False)
        # Also when only its text changed: `command > marker` makes the file first and the reason later.
        for switch in (switch for key, switch in new.items() if old.get(key) != switch):
            self._log_change(switch, is_on=True)

    def _end_of(self, switch: Switch) -> float:
        """By aX's clock, and by the files' own times, since the daemon may have noticed late."""
        now = self._clock.now()
        if switch.kind != "backend":
            return lifted_at(switch, now.wall) + now.ax - now.wall
        # With several scopes in force, `until` may belong to just one of them.
        return min(now.ax, switch.until if switch.until and "," not in switch.by else math.inf)

    def _log_change(self, switch: Switch, *, is_on: bool) -> None:
        name = self._record.name
        change = {
            "switch": switch.label,
            "source": switch.source,
            "reason": switch.reason,
            "until": switch.until,
            "by": switch.by if is_on else None,
        }
        self._store.add_switch_change(name, {"at": self._clock.now().wall, "on": is_on, **change})
        log.info("switch_on" if is_on else "switch_off", agent=name, **change)


def _by_environment(switches: tuple[Switch, ...]) -> bool:
    return any(switch.kind == "environment" for switch in switches)
