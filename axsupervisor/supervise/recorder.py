"""Keeps one turn's record as the turn runs, so that a kill or a crash leaves what it had done."""

from collections.abc import Iterable

from axsupervisor.core import turn_record as bounds
from axsupervisor.core.mention import Charge, Mention
from axsupervisor.core.model import Attachment
from axsupervisor.core.outgoing import OutgoingFile
from axsupervisor.core.text import one_line
from axsupervisor.core.turn_record import CallOutcome, CallRecord, FileRecord, Redact, TurnRecord
from axsupervisor.host.clock import Clock
from axsupervisor.store.history_reader import FILES, REPLY, REQUEST, SIGN_OF_LIFE
from axsupervisor.store.history_writer import HistoryWriter

_MAX_OPEN_CALLS = 256
_BETWEEN_SIGNS_OF_LIFE_S = 3


class _Call:
    def __init__(self, record: CallRecord) -> None:
        self.record = record
        self.slot = bounds.slot_of(record.number)
        self.longer_input: tuple[dict[str, str], int] | None = None  # kept if a person decides on it


class Recorder:
    """It records nothing until `begin`."""

    def __init__(self, mention: Mention, history: HistoryWriter, clock: Clock, redact: Redact) -> None:
        self._mention = mention
        self._history = history
        self._clock = clock
        self._redact = redact
        self._turn: TurnRecord | None = None
        self._attempt = 0
        self._alive_at = clock.now().uptime
        self.charge = Charge()
        self._calls: dict[str, _Call] = {}  # the latest, by the program's id
        self._decided = 0
        self._requests: list[str] = []
        self._files: list[FileRecord] = []
        self._part_bytes: dict[int, int] = {}

    def begin(self) -> None:
        mention = self._mention
        asker = self._brief(mention.message.author.name, 100)
        self._turn = self._history.begin(mention, asker, self._clock.now().wall)
        self._attempt = mention.attempt
        self._add_request(mention.message.content)

    def joined(self, follow_up: Mention) -> None:
        """The turn is now that of the later mention, under which all is said."""
        if self._turn:
            self._history.pass_on(self._turn, self._mention, follow_up)
            self._mention, self._attempt = follow_up, follow_up.attempt
            self._add_request(follow_up.message.content)

    def _add_request(self, text: str) -> None:
        self._requests.append(self._redact(text))
        self._keep(REQUEST, bounds.cut("\n\n".join(self._requests), bounds.MAX_TEXT_BYTES))

    def received(self, files: Iterable[Attachment]) -> None:
        self.add_files(FileRecord(each.filename, each.size_bytes, "received", each.error) for each in files)

    def sent(self, files: Iterable[OutgoingFile]) -> None:
        waiting = bounds.NOT_UPLOADED if self._mention.is_posted else None
        self.add_files(
            FileRecord(each.name, each.size_bytes, "sent", each.refusal or waiting) for each in files
        )

    def replied(self, text: str) -> None:
        self._keep(REPLY, bounds.cut(self._redact(text), bounds.MAX_TEXT_BYTES))

    def add_files(self, files: Iterable[FileRecord]) -> None:
        if added := [
            FileRecord(
                self._brief(each.name),
                each.size_bytes,
                each.direction,
                each.error and self._brief(each.error),
            )
            for each in files
        ]:
            self._files = [*self._files, *added][: bounds.MAX_FILES]
            self._keep(FILES, self._files)

    def still_running(self) -> None:
        """If the daemon dies, the last of these is the turn's end."""
        if (now := self._clock.now()).uptime - self._alive_at >= _BETWEEN_SIGNS_OF_LIFE_S:
            self._alive_at = now.uptime
            self._keep(SIGN_OF_LIFE, {"at": now.wall})

    def in_session(self, session_id: str | None) -> None:
        if self._turn and session_id:
            self._turn.session_id = self._brief(session_id)
            self._save()

    def charged(self, change: Charge) -> None:
        self.charge = self.charge.plus(change)
        self._save()

    def called(self, call_id: str, name: str, given: object) -> None:
        """Programs may tell of a call several times, and give its input only later."""
        if not self._turn:
            return
        call = self._calls.get(call_id)
        if call is None or call.record.outcome in ("succeeded", "failed"):  # an id may be used again
            self._turn.tool_calls += 1
            self._calls.pop(call_id, None)
            call = self._calls[call_id] = _Call(CallRecord(self._turn.tool_calls, self._clock.now().wall, ""))
            if len(self._calls) > _MAX_OPEN_CALLS:
                del self._calls[next(iter(self._calls))]
        record = call.record
        record.name = record.name or self._brief(name, 100)
        if given and not (record.approved_by or record.denied_by):  # what was decided on stands
            record.input, record.input_bytes_left_out = bounds.cut_input(
                given, self._redact, bounds.MAX_INPUT_BYTES
            )
            call.longer_input = (
                bounds.cut_input(given, self._redact, bounds.MAX_DECIDED_INPUT_BYTES)
                if record.input_bytes_left_out
                else None
            )
        self._keep_call(call)

    def call_ended(self, call_id: str, outcome: CallOutcome, detail: str) -> None:
        """A program reports a denied call as an error too, before or after the denial."""
        call = self._calls.get(call_id)
        if call and (
            call.record.outcome == "running" or (call.record.outcome, outcome) == ("failed", "denied")
        ):
            call.record.outcome, call.record.detail = outcome, bounds.gist(self._redact(detail))
            self._keep_call(call)

    def decided(self, call_id: str, *, allowed: bool, by: str) -> None:
        if not (call := self._calls.get(call_id)):
            return
        record = call.record
        if allowed:
            record.approved_by = self._brief(by)
        else:
            record.denied_by, record.outcome = self._brief(by), "denied"
        if self._decided < bounds.MORE_DECIDED_CALLS:
            self._decided += 1
            if call.longer_input:
                record.input, record.input_bytes_left_out = call.longer_input
            if call.slot > bounds.FIRST_CALLS:  # out of the ring
                call.slot = bounds.FIRST_CALLS + bounds.LAST_CALLS + self._decided
        self._keep_call(call)

    def end(self) -> None:
        """A turn that was refunded, and did nothing, never ran."""
        if self._turn and self._mention.attempt < self._attempt:
            self._turn.counts = False
            self._save()
            if not self._turn.tool_calls and self.charge == Charge():
                self._history.discard(self._turn)
                self._turn = None

    def _keep_call(self, call: _Call) -> None:
        is_in_ring = bounds.FIRST_CALLS < call.slot <= bounds.FIRST_CALLS + bounds.LAST_CALLS
        if self._turn and not (
            is_in_ring and self._turn.tool_calls >= call.record.number + bounds.LAST_CALLS
        ):
            self._keep(call.slot, call.record)

    def _keep(self, part: int, value: object) -> None:
        if self._turn:
            size = self._history.save_part(self._turn, part, value)
            self._turn.size_bytes += size - self._part_bytes.get(part, 0)
            self._part_bytes[part] = size
            self._save()

    def _save(self) -> None:
        if self._turn:
            self._history.save(self._turn, self.charge)

    def _brief(self, text: str, limit: int = 300) -> str:
        return one_line(self._redact(text), limit)
