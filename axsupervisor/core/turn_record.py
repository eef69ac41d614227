"""What is kept of a turn, and the bounds on it. Text is masked before it is cut."""

from collections.abc import Callable
from itertools import islice
from typing import Literal

import msgspec
from msgspec import Struct

from axsupervisor.core.text import one_line

MAX_TEXT_BYTES = 256 * 2**10  # of a request, and of a reply
MAX_INPUT_BYTES = 4 * 2**10
MAX_DECIDED_INPUT_BYTES = 16 * 2**10
FIRST_CALLS = LAST_CALLS = 500
MORE_DECIDED_CALLS = 100
MAX_FILES = 100
NOT_UPLOADED = "aX has not confirmed its upload"
_GIST_CHARS = 150
_MAX_FIELDS = 24
_MAX_KEY_CHARS = 60

type Redact = Callable[[str], str]
type CallOutcome = Literal["running", "succeeded", "failed", "denied"]


class CallRecord(Struct):
    number: int
    at: float
    name: str
    input: dict[str, str] = {}
    input_bytes_left_out: int = 0
    outcome: CallOutcome = "running"
    detail: str = ""
    approved_by: str | None = None
    denied_by: str | None = None


class FileRecord(Struct, frozen=True):
    name: str
    size_bytes: int
    direction: Literal["received", "sent"]
    error: str | None = None


class TurnRecord(Struct, eq=False):
    """The part of a turn's row that changes as it runs."""

    number: int
    counts: bool = True  # false if it was refunded
    tool_calls: int = 0
    session_id: str | None = None
    size_bytes: int = 0


def slot_of(call_number: int) -> int:
    """Where a call is kept. The first keep their places, and the rest overwrite each other in a ring."""
    if call_number <= FIRST_CALLS:
        return call_number
    return FIRST_CALLS + 1 + (call_number - FIRST_CALLS - 1) % LAST_CALLS


def cut(text: str, limit_bytes: int) -> tuple[str, int]:
    """Its start and its end, and how many bytes are left out between them."""
    data = text.encode(errors="replace")
    if len(data) <= limit_bytes:
        return data.decode(), 0
    start = data[: limit_bytes - limit_bytes // 4].decode(errors="ignore")
    end = data[len(data) - limit_bytes // 4 :].decode(errors="ignore")
    left_out = len(data) - len(start.encode()) - len(end.encode())
    return f"{start}[… {left_out:,} bytes left out …]{end}", left_out


def gist(error: str) -> str:
    """One line. A command's output starts with its exit status, and ends with its complaint."""
    if len(error) <= 2 * _GIST_CHARS:
        return one_line(error)
    return f"{one_line(error[: _GIST_CHARS // 3])} … {one_line(error[-_GIST_CHARS:])}"


def cut_input(given: object, redact: Redact, limit_bytes: int) -> tuple[dict[str, str], int]:
    """A tool's input as named texts. Short ones stay whole, so a file's content cannot crowd out its path."""
    named = given if isinstance(given, dict) else {} if given is None else {"input": given}
    pairs = iter(named.items())
    fields = {redact(str(key))[:_MAX_KEY_CHARS]: value for key, value in islice(pairs, _MAX_FIELDS)}
    if rest := dict(pairs):
        fields["…"] = rest
    texts = {key: redact(_as_text(value)) for key, value in fields.items()}
    left_out = 0
    for index, key in enumerate(sorted(texts, key=lambda key: len(texts[key]))):
        share = limit_bytes // (len(texts) - index)
        texts[key], lost = cut(texts[key], share)
        limit_bytes -= min(share, len(texts[key].encode()))
        left_out += lost
    return texts, left_out


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
