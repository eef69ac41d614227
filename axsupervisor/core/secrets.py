"""Keeps tokens and model keys out of logs and replies."""

import re
from collections import deque
from collections.abc import Callable, Iterable

import msgspec

from axsupervisor.core.likely_secrets import MIN_SECRET
from axsupervisor.core.likely_secrets import likely_secrets as likely_secrets

MASK = "[redacted]"
# Bounded, so that no text makes the search quadratic.
_AX_TOKEN = re.compile(r"axp_[ua]_[\w-]{1,64}+\.[\w.~+/=-]{8,}|rfr_[\w-]{16,}", re.ASCII)
_JWT_START = "eyJ"
_JWT_RUN = re.compile(r"eyJ[\w.-]{20,}", re.ASCII)
_MIN_SECRET_LINE = 20
# These hold the daemon's own words, which programs rely on.
_FIXED_FIELDS = frozenset(
    {"state", "name", "code", "agent", "event", "level", "severity", "status", "switch"}
)


class Secrets:
    def __init__(self, known: Iterable[str] = ()) -> None:
        self._literals: set[str] = set()
        self._jwts: dict[str, deque[str]] = {}
        for secret in known:
            self.add(secret)

    def add(self, secret: str) -> None:
        self._literals.update((secret, msgspec.json.encode(_encodable(secret)).decode()[1:-1]))
        # A private key reaches a log one line at a time.
        lines = map(str.strip, secret.splitlines())
        self._literals.update(line for line in lines if len(line) >= _MIN_SECRET_LINE and " " not in line)

    def add_token(self, agent: str, token: str) -> None:
        if _JWT_RUN.fullmatch(token):
            # Tokens are renewed for ever, and older ones have expired.
            if token not in (recent := self._jwts.setdefault(agent, deque(maxlen=4))):
                recent.append(token)
        elif len(token) >= MIN_SECRET and not _AX_TOKEN.fullmatch(token):
            self.add(token)

    def redact(self, text: str) -> str:
        """Mask a text before it is cut, since half a secret cannot be recognised. NULs are dropped."""
        text = text.replace("\0", "")  # aX takes none, and dropping them later could put a secret together
        found = [each for each in self._literals if each in text]
        if _JWT_START in text:
            candidates = " ".join(_JWT_RUN.findall(text))
            found += (each for recent in self._jwts.values() for each in recent if each in candidates)
        patterns = [re.compile(re.escape(each)) for each in found]
        if "axp_" in text or "rfr_" in text:
            patterns.append(_AX_TOKEN)
        return _masked(text, patterns) if patterns else text

    def detector(self) -> Callable[[bytes], bool]:
        """Says whether bytes hold a secret that is known now. Another thread may use it.

        Each byte is read as one character, since decoding a binary file as UTF-8 is many times slower.
        """
        known = Secrets()
        known._literals = {each.encode(errors="replace").decode("latin-1") for each in self._literals}
        known._jwts = {agent: recent.copy() for agent, recent in self._jwts.items()}
        return lambda data: known.redact(text := data.replace(b"\0", b"").decode("latin-1")) != text

    def to_json(self, value: object) -> bytes:
        """Encode `value` with its text redacted, and its keys and fixed fields whole."""
        try:
            data = msgspec.json.encode(value, enc_hook=str)
            if (text := data.decode()) == self.redact(text):
                return data
        except UnicodeEncodeError:
            pass
        return msgspec.json.encode(self._redact_within(msgspec.to_builtins(value, enc_hook=str)))

    def _redact_within(self, value: object) -> object:
        match value:
            case str():
                return self.redact(_encodable(value))
            case list() | tuple():
                return [self._redact_within(each) for each in value]
            case dict():
                return {
                    key: each if key in _FIXED_FIELDS and isinstance(each, str) else self._redact_within(each)
                    for key, each in value.items()
                }
        return value


def _masked(text: str, patterns: list[re.Pattern[str]]) -> str:
    """All are found before any is replaced, so secrets that overlap leave nothing of each other."""
    shown, position = [], 0
    for begin, end in sorted(found.span() for pattern in patterns for found in pattern.finditer(text)):
        if begin >= position:
            shown.append(text[position:begin])
        position = max(position, end)
    return MASK.join([*shown, text[position:]])


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
