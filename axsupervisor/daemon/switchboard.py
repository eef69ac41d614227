"""One agent's switches: which are on, a record of each change, and the times when it was off."""

import math
import time

import structlog

from axsupervisor.core.config import AgentSpec
from axsupervisor.core.switches import Gate, OffWindow, Switch, backend_switches, strictest
from axsupervisor.daemon.ledger import Ledger
from axsupervisor.daemon.shared import Shared
from axsupervisor.host.markers import Scan, lifted_at, places_of, set_at

log = structlog.get_logger()
# `command > file` leaves the file empty for a moment, which must not pass for "run".
SETTLE_S = 0.25


class Switchboard:
    def __init__(self, spec: AgentSpec, shared: Shared, ledger: Ledger) -> None:
        self._shared = shared
        self._ledger = ledger
        self._is_first_look = True
        self.places = places_of(spec, shared.paths)
        self.local: tuple[Switch, ...] = ()
        self.settling_until = 0.0

    @property
    def switches(self) -> tuple[Switch, ...]:
        return self._ledger.record.switches

    def differs(self, scan: Scan, is_blank: bool) -> bool:
        return bool(self.settling_until) or self.local != (() if is_blank else scan.switches(self.places))

    def look(self, scan: Scan | None) -> tuple[Switch, ...]:
        """All that are on, local ones first. Without a scan, the last one stands."""
        if scan:
            local = scan.switches(self.places)
            if self.local and _stops_by_environment(self.local) and not _stops_by_environment(local):
                self.settling_until = time.monotonic() + SETTLE_S
            self.local = local
        return self.local + backend_switches(self._ledger.record.control, self._shared.emergency_reason)

    def gate(self, switches: tuple[Switch, ...]) -> Gate:
        if self.settling_until and time.monotonic() >= self.settling_until:
            self.settling_until = 0.0
        return max(strictest(switches), Gate.BLOCKED if self.settling_until else Gate.OPEN)

    def reason(self) -> str:
        """The first switch that disables, as it is named in a drop."""
        return next(switch.describe() for switch in self.switches if switch.gate is Gate.DISABLED)

    def record(self, switches: tuple[Switch, ...], enabled_at: float | None) -> None:
        before, is_first_look, self._is_first_look = self.switches, self._is_first_look, False
        if switches == before and not is_first_look:
            return
        record, now = self._ledger.record, time.time()
        record.switches = switches
        old, new = ({(each.gate, each.source): each for each in side} for side in (before, switches))
        lifted = [switch for key, switch in old.items() if key not in new]
        for switch in lifted:
            self._log_change(switch, now, is_on=False)
        # Also when only its text changed: `command > marker` makes the file first and the reason later.
        for switch in (switch for key, switch in new.items() if old.get(key) != switch):
            self._log_change(switch, now, is_on=True)
        for is_local in (True, False):
            on = [switch for switch in switches if _disables(switch, is_local)]
            window = next(
                (each for each in record.off_windows if each.local is is_local and not each.end), None
            )
            if on and window is None:
                start = None if is_first_look else self._began(on) if is_local else enabled_at
                # A switch found at start-up may have been on ever since the last mention was accounted for.
                record.off_windows.append(OffWindow(is_local, start or record.cursor or 0.0))
            elif window and not on:
                window.end = self._ended([switch for switch in lifted if _disables(switch, is_local)])
        self._ledger.save_record()
        self._report_unclear(switches)

    def _began(self, local: list[Switch]) -> float:
        """By the files' own times, since the daemon may have noticed late."""
        return min(set_at(switch, time.time()) for switch in local) + self._shared.http.clock.offset_s

    def _ended(self, lifted: list[Switch]) -> float:
        now, offset_s = time.time(), self._shared.http.clock.offset_s

        def end_of(switch: Switch) -> float:
            if switch.kind != "backend":
                return lifted_at(switch, now) + offset_s
            # With several scopes in force, `until` may belong to just one of them.
            return min(now + offset_s, switch.until if switch.until and "," not in switch.by else math.inf)

        return max(map(end_of, lifted), default=now + offset_s)

    def _log_change(self, switch: Switch, now: float, *, is_on: bool) -> None:
        name = self._ledger.name
        change = {
            "switch": switch.label,
            "source": switch.source,
            "reason": switch.reason,
            "until": switch.until,
        }
        change["by"] = switch.by if is_on else None
        self._shared.mailbox.add_switch_change(name, {"at": now, "on": is_on, **change})
        log.info("switch_on" if is_on else "switch_off", agent=name, **change)

    def _report_unclear(self, switches: tuple[Switch, ...]) -> None:
        name, incidents = self._ledger.name, self._shared.incidents
        if unclear := next((switch for switch in switches if switch.gate is Gate.BLOCKED), None):
            message = f"stopped, queue kept, as a switch is unclear: {unclear.source}: {unclear.reason}"
            incidents.report(name, "switch_unclear", message, f"correct {unclear.source}")
        else:
            incidents.clear(name, "switch_unclear")


def _disables(switch: Switch, is_local: bool) -> bool:
    return switch.gate is Gate.DISABLED and (switch.kind != "backend") is is_local


def _stops_by_environment(switches: tuple[Switch, ...]) -> bool:
    return any(switch.kind == "environment" for switch in switches)
