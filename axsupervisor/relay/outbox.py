"""One agent's outbox: each stored post reaches aX once, in order.

aX has no idempotency key, so every part carries a key of ours. Whenever a try may have arrived, the thread
is read for that key before the part is sent again.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from functools import partial

import structlog
from msgspec import Struct

from axsupervisor.ax.errors import AxError, NeedsLogin, Withheld
from axsupervisor.ax.listing import parts_already_in_space, parts_already_posted
from axsupervisor.ax.wire import METADATA_KEY, as_attachment
from axsupervisor.core import pacing
from axsupervisor.core.admission import Verdict
from axsupervisor.core.backoff import retry_delay
from axsupervisor.core.mention import Event, Mention, Post, PostKind
from axsupervisor.core.model import Identity
from axsupervisor.core.outgoing import OutgoingFile, with_files
from axsupervisor.core.parts import is_status
from axsupervisor.core.routing import written_handles
from axsupervisor.host.clock import Clock
from axsupervisor.host.tasks import Routine, Tasks
from axsupervisor.relay import task_notes
from axsupervisor.relay.control import ControlState
from axsupervisor.relay.handoffs import Handoffs
from axsupervisor.relay.inbox import Inbox
from axsupervisor.relay.session import Session
from axsupervisor.relay.spool import Spool
from axsupervisor.relay.uploads import Uploads
from axsupervisor.store.store import Store

log = structlog.get_logger()
_SETTLE_S = 1.0  # for a post whose answer was lost to finish at aX, before the thread is read
_CLOCK_ERROR_S = 2.0
_FAILURES_TO_REPORT = 3
_TRIES_BEFORE_BLAMING_THE_TEXT = 15
_FINAL_REFUSALS = 3
_FINAL_PAGES = 6  # a proxy's page may also be a hiccup of its own
_POSTED = Verdict(Event.POSTED)
_ROUTING_ONLY = Verdict(Event.DROP, "routing-only (aX control: its reply addresses no other agent)")


class _Failures(Struct):
    """In a row, of the post that is being sent."""

    total: int = 0
    refusals: int = 0
    sends: int = 0  # those where the thread could be read


def new_post_id() -> str:
    return os.urandom(12).hex()


class Outbox:
    def __init__(
        self,
        session: Session,
        control: ControlState,
        inbox: Inbox,
        *,
        tasks: Tasks,
        store: Store,
        clock: Clock,
        spool: Spool,
        handoffs: Handoffs,
        is_serial: Callable[[], bool],
        host_id: str,
        check_gate: Callable[[], None],
        on_change: Callable[[], None],
    ) -> None:
        """`check_gate` raises Withheld while a switch is on. `host_id` marks this host's posts."""
        self._session = session
        self._control = control
        self._inbox = inbox
        self._store = store
        self._clock = clock
        self._spool = spool
        self._handoffs = handoffs
        self._is_serial = is_serial
        self._check_gate = check_gate
        self._on_change = on_change
        self.host_id = host_id
        self.posts = deque(store.reader.outbox(session.name))
        self._stored: asyncio.Future[None] | None = None
        self._not_before = clock.now().uptime + _SETTLE_S if self.posts else 0.0
        self._failures = _Failures()
        self._current: Post | None = None
        self._is_sending = False
        self._unechoed: deque[str] = deque(maxlen=100)
        self.delivering = Routine(tasks, self._deliver_all)
        self.uploads = Uploads(
            self.posts,
            session,
            control,
            tasks=tasks,
            store=store,
            spool=spool,
            check_gate=check_gate,
            on_stored=self._after_upload,
            on_change=on_change,
        )
        self.trouble: str | None = None

    @property
    def is_at_work(self) -> bool:
        return bool(self.posts) and (self.delivering.is_running or self.uploads.running.is_running)

    def reply(self, mention: Mention, parts: list[str], *, must_sync: bool = False) -> None:
        """Posting need not wait for the disk's sync: a turn that a power cut makes the store forget the
        end of is not run again, and its notice finds the reply's key in the thread."""
        if mention.is_posted:
            self._add(mention, PostKind.REPLY, parts, must_sync=must_sync)
        else:
            self._inbox.move(mention, Event.POSTED)

    def tell_asker(self, mention: Mention, notice: str, *, after_crash: bool = False) -> None:
        """A person or a task gets a notice. An agent gets only a status, which cannot wake it."""
        is_for_agent = mention.origin == "chat" and mention.message.author.is_agent
        kind = PostKind.ERROR_STATUS if is_for_agent else PostKind.NOTICE
        if mention.origin != "ask":
            self._add(mention, kind, [notice], must_sync=True).maybe_sent = after_crash

    def owe_error_status(self, mention: Mention) -> None:
        if mention.has_row:
            self._add(mention, PostKind.ERROR_STATUS, [""], must_sync=False)

    def ask(self, mention: Mention, text: str) -> Post:
        self.posts.append(post := Post(mention, PostKind.QUESTION, {f"{new_post_id()}:0": text}))
        self._on_change()
        return post

    def withdraw(self, post: Post) -> None:
        if post in self.posts:
            if post is self._current:
                self._stop_sending()
            self._close(post, _POSTED)

    def _add(self, mention: Mention, kind: PostKind, texts: list[str], *, must_sync: bool) -> Post:
        post_id, mention.post_id = mention.post_id or new_post_id(), ""
        post = Post(mention, kind, {f"{post_id}:{number}": text for number, text in enumerate(texts)})
        self.posts.append(post)
        self._store.add_post(post)
        self._stored = self._store.durable() if must_sync else self._store.committed()
        self.resume()
        self._on_change()
        return post

    def is_echo(self, parent_id: str) -> bool:
        """Whether a message of this agent's under that one is accounted for by a post from here."""
        if is_expected := parent_id in self._unechoed:
            self._unechoed.remove(parent_id)
        return is_expected

    def resume(self) -> None:
        if self.posts and self._session.is_signed_in:
            self.uploads.resume()
            self.delivering.start()

    def pause(self) -> None:
        self.uploads.pause()
        self._stop_sending()

    def _stop_sending(self) -> None:
        self.delivering.cancel()
        if self._is_sending and self._current:
            self._is_sending, self._current.maybe_sent = False, True
            self._not_before = max(self._not_before, self._clock.now().uptime + _SETTLE_S)

    def empty(self, verdict: Verdict) -> int:
        """Returns how many replies went unposted. A status stays owed: it closes what was shown."""
        self.pause()
        ended = [post for post in self.posts if post.kind is not PostKind.ERROR_STATUS]
        for post in ended:
            self._close(post, verdict)
        self._not_before = 0.0
        return sum(post.kind is PostKind.REPLY for post in ended)

    def _after_upload(self) -> None:
        self._stored = self._store.durable()
        self._on_change()

    def _next_post(self) -> Post | None:
        """The first that waits neither for its own files, nor for those of a reply that it must follow."""
        waiting: set[str] = set()
        for post in self.posts:
            mention = post.mention
            is_in_line = post.kind is not PostKind.QUESTION and mention.attempt
            line = "" if self._is_serial() else mention.conversation_id
            if post.awaits_upload:
                waiting.add(line)
            elif not (is_in_line and line in waiting):
                return post
        return None

    async def _deliver_all(self) -> None:
        while (post := self._next_post()) and (identity := self._session.identity):
            self._current = post
            if self._stored and not self._stored.done():
                await asyncio.shield(self._stored)
            if (wait_s := self._not_before - self._clock.now().uptime) > 0:
                await asyncio.sleep(wait_s)
            try:
                self._close(post, await self._deliver(post, identity))
            except Withheld, NeedsLogin:
                self._is_sending = False
                return
            except AxError as error:
                self._is_sending = False
                await self._after_failure(post, error)

    async def _deliver(self, post: Post, identity: Identity) -> Verdict:
        session, message = self._session, post.mention.message
        if post.kind is PostKind.ERROR_STATUS:
            await session.client.report(
                session.status_fields(message.id, "error"), self._check_gate, owed=True
            )
            return _POSTED
        if post.maybe_sent:
            await self._strike_posted_parts(post, identity)
        if post.parts and session.record.control.routing_only and not await self._routes(post, identity):
            return _ROUTING_ONLY
        texts = [key for key, text in post.parts.items() if not is_status(text, post.mention)]
        for key, text in list(post.parts.items()):
            files = post.files if key in texts[-1:] else ()
            if key not in texts:
                outcome = await task_notes.write_status(
                    session.client, post, text, identity.agent_id, self._begin_sending
                )
                self._inbox.note(post.mention, "task status", outcome)
            elif message.wake:
                text = with_files(text, files, as_links=True)
                await task_notes.write_note(session.client, post, key, text, self._begin_sending)
            else:
                await self._post_part(post, key, with_files(text, files, as_links=False), files, identity)
            self._part_posted(post, key)
        return _POSTED

    async def _post_part(
        self, post: Post, key: str, text: str, files: tuple[OutgoingFile, ...], identity: Identity
    ) -> None:
        message, is_in_thread = post.mention.message, post.mention.origin == "chat"
        own = {"part": key, "kind": post.kind.value, "host": self.host_id}
        # Without the flag, aX would route anything but a reply to a default agent.
        flags = {} if post.kind is PostKind.REPLY and is_in_thread else {"top_level_ingress": False}
        fields: dict[str, object] = {
            "content": text,
            "channel": message.channel,
            **({"parent_id": message.id} if is_in_thread else {"space_id": identity.space_id}),
            "metadata": {METADATA_KEY: own, **flags},
            "message_type": "text",
        }
        if attachments := [as_attachment(file) for file in files if file.upload_id]:
            fields["attachments"] = attachments
        posted_id = await self._session.client.post(fields, self._begin_sending)
        self._handoffs.note(identity.agent_id, posted_id, text)

    def _begin_sending(self) -> None:
        self._is_sending = False  # an earlier try was refused for its token
        self._check_gate()
        self._is_sending = True
        if self._current and self._current.mention.origin == "chat":
            self._unechoed.append(self._current.mention.message.id)

    async def _strike_posted_parts(self, post: Post, identity: Identity) -> None:
        self._check_gate()
        message, now = post.mention.message, self._clock.now()
        written_at = post.mention.steps[-1].at + now.ax - now.wall
        not_before = max(message.sent_at, written_at - _CLOCK_ERROR_S)
        client = self._session.client
        match post.mention.origin:
            case "chat":
                keys = await parts_already_posted(client, identity.agent_id, message, post.parts, not_before)
            case "task":
                keys = await task_notes.parts_already_noted(client, post)
            case "ask":
                pages = partial(client.page, identity.space_id)
                keys = await parts_already_in_space(
                    pages, identity.agent_id, post.parts, message.sent_at - _CLOCK_ERROR_S
                )
        for key in keys:
            self._part_posted(post, key)
        post.maybe_sent = False

    def _part_posted(self, post: Post, key: str) -> None:
        del post.parts[key]
        self._store.remove_part(key)
        self._failures, self._is_sending = _Failures(), False

    async def _routes(self, post: Post, identity: Identity) -> bool:
        """Whether it addresses another agent."""
        if not (handles := written_handles("\n".join(post.parts.values())) - {identity.handle}):
            return False
        roster = await self._session.client.presence(post.mention.message.space_id, pacing.REPLY)
        return any(str(row.get("name")).lower() in handles for row in roster)

    async def _after_failure(self, post: Post, error: AxError) -> None:
        failures = self._failures
        failures.total += 1
        failures.refusals += error.is_refusal
        # Once it may have been sent, it is the look before the post that has failed.
        failures.sends = 0 if post.maybe_sent else failures.sends + 1
        post.maybe_sent |= error.maybe_applied
        # A 403 is final only if it is not the kill switch, and it may be one that is already lifted.
        is_repeated = failures.refusals >= (_FINAL_PAGES if error.is_masked else _FINAL_REFUSALS)
        is_final = error.is_refusal and (not error.may_mean_disabled or is_repeated)
        if error.may_mean_disabled:
            is_final &= await self._control.read()
        elif failures.sends >= _TRIES_BEFORE_BLAMING_THE_TEXT and error.status in (400, 403, 413, 500):
            is_final = self._session.heard_from_ax_lately
        if is_final:
            self._close(post, Verdict(Event.PARK, str(error)))
            return
        delay_s = max(error.retry_after_s, retry_delay(failures.total, 0.25, 20))
        if error.maybe_applied:
            delay_s = max(delay_s, 5.0 if error.code == "timeout" else _SETTLE_S)
        self._not_before = self._clock.now().uptime + delay_s
        message_id = post.mention.message.id
        log.warning("reply_deferred", agent=self._session.name, message_id=message_id, reason=str(error))
        if failures.total >= _FAILURES_TO_REPORT:
            self.trouble = str(error)
            self._on_change()

    def _close(self, post: Post, verdict: Verdict) -> None:
        self.posts.remove(post)
        self._failures, self.trouble = _Failures(), None
        for key in post.parts:
            self._store.remove_part(key)
        if post.kind is PostKind.REPLY:
            post.mention.kept_reply = "\n\n".join(post.parts.values()) if verdict.event is Event.PARK else ""
            is_unsure = post.maybe_sent and verdict is not _POSTED
            doubt = "; a post already under way may have arrived" if is_unsure else ""
            if not (verdict.event is Event.PARK and post.awaits_upload):
                self._spool.remove(post.files)
            self._inbox.move(post.mention, verdict.event, verdict.detail + doubt)
        self._on_change()
