"""One agent's standing with aX: its sign-in and identity, its heartbeat, and its control state."""

import asyncio
import contextlib
import time
from typing import Protocol

from axsupervisor.ax.client import Client
from axsupervisor.ax.credentials import Credentials
from axsupervisor.ax.errors import AxError, NeedsLogin, Withheld
from axsupervisor.core.config import AgentSpec
from axsupervisor.core.model import Control, Identity
from axsupervisor.daemon.ledger import Ledger
from axsupervisor.daemon.shared import ROUND_S, Shared
from axsupervisor.host.token_file import TokenFile

HEARTBEAT_S = 20.0
_BEAT_DUE_S = HEARTBEAT_S - ROUND_S + 1  # so that an agent at rest is due in the round that falls on time
_BEAT_RETRY_S = 3.0


class Owner(Protocol):
    @property
    def can_take_work(self) -> bool: ...
    def may_post(self) -> bool: ...
    def on_link_change(self) -> None: ...
    def on_control_change(self) -> None: ...


class Link:
    def __init__(self, spec: AgentSpec, shared: Shared, ledger: Ledger, owner: Owner) -> None:
        self._shared = shared
        self._ledger = ledger
        self._owner = owner
        self._name = spec.name
        self._control_read: asyncio.Task[None] | None = None
        self._control_waiters: list[asyncio.Future[bool]] = []
        self._identifying: asyncio.Task[None] | None = None
        self._beating: asyncio.Task[None] | None = None
        self._beat_due = 0.0
        self._hint: Control | None = None
        self.control_asked_at = 0.0
        self.control_tried = False  # since the daemon started or the host woke
        self.enabled_at: float | None = None  # when aX last said so, by its clock
        self.twin: str | None = None  # another configured agent with the same identity
        self.use(spec)

    def use(self, spec: AgentSpec) -> None:
        shared = self._shared
        self._wants_owner_name = spec.allow_from is not None
        self._source = spec.token_file, spec.token_credential, spec.agent_id, spec.user
        self.credentials = Credentials(
            spec, TokenFile(spec, shared.paths), shared.http, shared.pacer, shared.secrets
        )
        self.credentials.on_change = self._on_sign_in_change
        self.client = Client(spec.name, self.credentials, shared.http, shared.pacer)
        self._identified_from: dict[str, str] | None = None

    def update(self, spec: AgentSpec) -> None:
        if self._source != (spec.token_file, spec.token_credential, spec.agent_id, spec.user):
            self.credentials.on_change = lambda: None
            self.use(spec)
        elif spec.allow_from is not None and not self._wants_owner_name:
            self._wants_owner_name, self._identified_from = True, None

    @property
    def identity(self) -> Identity | None:
        return None if self.twin else self._ledger.record.identity

    @property
    def signed_in(self) -> bool:
        """True through an outage as well: only a refusal or a bad token file signs an agent out."""
        return not self.credentials.needs_login and self.identity is not None

    @property
    def heard_from_ax_lately(self) -> bool:
        return time.time() - (self._ledger.record.last_heartbeat_at or 0) < HEARTBEAT_S + 5

    def tick(self, now: float) -> None:
        self.credentials.maintain()
        if self._identified_from is not self.credentials.claims and self.credentials.is_fresh:
            self._start_identifying()
        if now >= self._beat_due:
            self.beat()

    def _on_sign_in_change(self) -> None:
        trouble, incidents, record = self.credentials.trouble, self._shared.incidents, self._ledger.record
        if isinstance(trouble, NeedsLogin):
            incidents.report(self._name, "needs_login", trouble.cause, trouble.fix)
        elif trouble is None:
            incidents.clear(self._name, "needs_login")
            self._start_identifying()
        if trouble and not isinstance(trouble, NeedsLogin):
            fix = "check the network and base_url" if trouble.code != "unwritable" else "mend its permissions"
            incidents.report(
                self._name, "cannot_sign_in", f"cannot get a token: {trouble}", f"{fix}; it is retried"
            )
        else:
            incidents.clear(self._name, "cannot_sign_in")
        if record.first_seen is None and not isinstance(trouble, NeedsLogin):
            record.first_seen = self.credentials.read_at
            self._ledger.save_record()
            self._shared.mailbox.durable()  # now, or after a crash the gap would pass for history
        self._owner.on_link_change()

    def _start_identifying(self) -> None:
        if self._identifying is None or self._identifying.done():
            self._identifying = self._shared.tasks.spawn(self._identify())

    async def _identify(self) -> None:
        record, claims = self._ledger.record, self.credentials.claims
        try:
            identity = await self.client.identify(with_owner_name=self._wants_owner_name)
        except AxError as error:
            if record.identity is None and not isinstance(error, NeedsLogin):
                message = f"cannot find out who it is: {error}"
                self._shared.incidents.report(
                    self._name, "cannot_sign_in", message, "check base_url; it is retried"
                )
            await asyncio.sleep(5)
            return
        self._identified_from = claims
        self._shared.incidents.clear(self._name, "cannot_sign_in")
        if identity != record.identity:
            if record.identity and record.identity.agent_id != identity.agent_id:
                record.first_seen, record.cursor = self.credentials.read_at, None
            record.identity = identity
            self._ledger.save_record()
        self._owner.on_link_change()

    def moved(self) -> None:
        """aX says that the agent is in another space now, which only a new token will name."""
        self.credentials.discard()
        self.credentials.maintain()

    def beat(self, *, at_once: bool = False) -> None:
        is_beating = self._beating is not None and not self._beating.done()
        if not self._owner.can_take_work:
            self._beat_due = 0.0
            if self._beating:  # it may still be waiting its turn on the connection
                self._beating.cancel()
                self._beating = None
        elif (at_once or time.monotonic() >= self._beat_due) and self.credentials.is_fresh and not is_beating:
            self._beating = self._shared.tasks.spawn(self._send_heartbeat())

    async def _send_heartbeat(self) -> None:
        began = time.monotonic()
        self._beat_due = began + _BEAT_RETRY_S
        try:
            await self.client.heartbeat(self._check_can_take_work)
        except Withheld:
            self._beat_due = 0.0
        except AxError as error:
            if error.may_mean_disabled:
                self.poll_control()
        else:
            self._ledger.record.last_heartbeat_at = time.time()
            self._beat_due = began + _BEAT_DUE_S

    def _check_can_take_work(self) -> None:
        if not self._owner.can_take_work:
            raise Withheld

    def check_gate(self) -> None:
        if not self._owner.may_post():
            raise Withheld

    def status_fields(self, message_id: str, status: str) -> dict[str, object]:
        handle = self.identity.handle if self.identity else self._name
        return {"message_id": message_id, "status": status, "agent_name": handle}

    def hear_of_control(self, hint: Control, asked_at: float) -> None:
        """From a presence list. It reads as enabled when aX's control store fails, so only "off" is sure."""
        if (hint.disabled or hint.no_reply) and asked_at > (self.enabled_at or 0):
            self._apply_control(hint, asked_at)
        elif hint != self._ledger.record.control:
            self._hint = hint
            self.poll_control()
        elif not self._control_read:
            self._apply_control(hint, asked_at)

    def poll_control(self) -> None:
        if self._control_read is None and self.signed_in:
            self._control_read = self._shared.tasks.spawn(self._read_control())

    def read_control(self) -> asyncio.Future[bool]:
        """Whether a read that starts from now on succeeds."""
        waiter = asyncio.get_running_loop().create_future()
        if self.signed_in:
            self._control_waiters.append(waiter)
            self.poll_control()
        else:
            waiter.set_result(False)
        return waiter

    async def _read_control(self) -> None:
        waiters, self._control_waiters = self._control_waiters, []
        hint, self._hint = self._hint, None
        self.control_asked_at, asked_at = time.monotonic(), self._shared.http.now()
        known, identity, succeeded = self._ledger.record.control, self._ledger.record.identity, False
        try:
            assert identity
            control = await self.client.control(identity.agent_id)
        except AxError as error:
            self._on_control_unknown(error, hint)
        else:
            succeeded = True
            # A 403 gives only the reason. When a break ends is known from another agent's view alone.
            for fuller in (hint, known) if control.disabled and not control.scopes else ():
                if fuller and fuller.disabled and (fuller is hint or fuller.reason == control.reason):
                    control = control if _is_over(fuller, asked_at) else fuller
                    break
            self._apply_control(control, asked_at)
        finally:
            self._control_read = None
            for waiter in waiters:
                with contextlib.suppress(asyncio.InvalidStateError):
                    waiter.set_result(succeeded)
        if self._control_waiters:
            self._control_read = self._shared.tasks.spawn(self._read_control())

    def _on_control_unknown(self, error: AxError, hint: Control | None) -> None:
        record = self._ledger.record
        if hint and (hint.disabled or hint.no_reply):
            record.control = hint
        elif _is_over(record.control, self._shared.http.now()):
            record.control = Control()
        if not isinstance(error, NeedsLogin):
            message = f"aX's kill switch cannot be read, so its last known state holds: {error}"
            fix = "markers still work; check the network and aX"
            self._shared.incidents.report(self._name, "control_unreadable", message, fix, "warning")
        self.control_tried = True
        self._owner.on_control_change()

    def _apply_control(self, control: Control, asked_at: float) -> None:
        record = self._ledger.record
        self._shared.incidents.clear(self._name, "control_unreadable")
        if not (control.disabled or control.no_reply):
            self.enabled_at = asked_at
        if control != record.control or not self.control_tried:
            record.control, self.control_tried = control, True
            self._ledger.save_record()
            self._owner.on_control_change()


def _is_over(control: Control, now: float) -> bool:
    return control.until is not None and control.until <= now
