"""Uploads the files of one agent's replies, beside its posts, so that a large one holds up no other thread.

aX cannot tell a repeated upload from a new one. So each answer is stored before the reply that names it is
posted, and an upload whose answer was lost is attached to nothing.
"""

import asyncio
from collections.abc import Callable, Iterable

import structlog
from msgspec.structs import replace

from axsupervisor.ax.errors import AxError, NeedsLogin, Withheld
from axsupervisor.core.backoff import retry_delay
from axsupervisor.core.mention import Mention, Post
from axsupervisor.core.outgoing import MAX_REASON_CHARS, OutgoingFile
from axsupervisor.core.text import one_line
from axsupervisor.host.tasks import Routine, Tasks
from axsupervisor.relay.control import ControlState
from axsupervisor.relay.session import Session
from axsupervisor.relay.spool import Spool
from axsupervisor.store.store import Store

log = structlog.get_logger()
_FAILURES_TO_REPORT = 3
_TRIES_WHILE_AX_IS_UP = 12
_REFUSALS = {413: "aX takes no file this large", 415: "aX does not take this type of file here"}


class Uploads:
    def __init__(
        self,
        posts: Iterable[Post],
        session: Session,
        control: ControlState,
        *,
        tasks: Tasks,
        store: Store,
        spool: Spool,
        check_gate: Callable[[], None],
        on_stored: Callable[[], None],
        on_change: Callable[[], None],
    ) -> None:
        """`posts` is the outbox's own queue. `on_stored` follows each change to a mention's files."""
        self._posts = posts
        self._session = session
        self._control = control
        self._store = store
        self._spool = spool
        self._check_gate = check_gate
        self._on_stored = on_stored
        self._on_change = on_change
        self.running = Routine(tasks, self._upload_all)
        self.trouble: str | None = None

    def resume(self) -> None:
        if any(post.awaits_upload for post in self._posts):
            self.running.start()

    def pause(self) -> None:
        self.running.cancel()
        self.trouble = None

    async def _upload_all(self) -> None:
        while post := next((each for each in self._posts if each.awaits_upload), None):
            mention = post.mention
            file = next(each for each in mention.files if each.is_waiting)
            await self._store.committed()  # or a crash could forget a reply whose file is at aX
            try:
                outcome = await self._settle(mention, file)
            except Withheld, NeedsLogin:
                return
            mention.files = tuple(outcome if each is file else each for each in mention.files)
            self._store.history.settle_upload(mention, outcome.refusal)
            self._store.save_mention(mention)
            self.trouble = None
            self._on_stored()

    async def _settle(self, mention: Mention, file: OutgoingFile) -> OutgoingFile:
        session, failures, while_up = self._session, 0, 0
        while True:
            try:
                # Closing the copy is also what stops an upload that a switch has cancelled.
                with self._spool.open(file) as copy:
                    return await session.client.upload(file, copy, self._check_gate)
            except OSError:
                return replace(file, refusal="the daemon's copy of it was lost")
            except NeedsLogin:
                raise
            except AxError as error:
                failures, while_up = failures + 1, while_up + 1 if session.heard_from_ax_lately else 0
                if while_up >= _TRIES_WHILE_AX_IS_UP or await self._is_final(error, failures):
                    reason = _REFUSALS.get(error.status) or error.detail or "aX kept failing to take it"
                    return replace(file, refusal=one_line(reason, MAX_REASON_CHARS))
                log.warning(
                    "upload_deferred", agent=session.name, message_id=mention.message.id, reason=str(error)
                )
                if failures >= _FAILURES_TO_REPORT:
                    self.trouble = f"uploading a file: {error}"
                    self._on_change()
                await asyncio.sleep(max(error.retry_after_s, retry_delay(failures, 0.25, 20)))

    async def _is_final(self, error: AxError, failures: int) -> bool:
        if error.may_mean_disabled:
            return await self._control.read() and failures >= _FAILURES_TO_REPORT
        return error.is_refusal or error.status == 413  # which a proxy may say
