"""Keeps tokens and model keys out of logs and replies."""

import re
from collections import deque
from collections.abc import Iterator, Mapping

import msgspec

MASK = "[redacted]"
# Bounded, so that no text makes the search quadratic.
_AX_TOKEN = re.compile(r"axp_[ua]_[\w-]{1,64}+\.[\w.~+/=-]{8,}|rfr_[\w-]{16,}", re.ASCII)
_JWT_START = "eyJ"
_JWT_RUN = re.compile(r"eyJ[\w.-]{20,}", re.ASCII)
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|(?:^|_)PAT$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@]*:([^/@]{6,})@")
_MIN_SECRET = 8
_MIN_UNNAMED_SECRET = 20
# These hold the daemon's own words, which programs rely on.
_FIXED_FIELDS = frozenset(
    {"state", "name", "code", "agent", "event", "level", "severity", "status", "switch"}
)


def likely_secrets(env: Mapping[str, str], private: Mapping[str, str]) -> Iterator[str]:
    """Not every value of a private file, or a setting such as NODE_ENV=production would garble replies."""
    for name, value in env.items():
        yield from _URL_PASSWORD.findall(value)
        is_key_like = len(value) >= _MIN_UNNAMED_SECRET and " " not in value and "MODEL" not in name.upper()
        if (_SECRET_NAME.search(name) and len(value) >= _MIN_SECRET) or (name in private and is_key_like):
            yield value


class Secrets:
    def __init__(self) -> None:
        self._literals: set[str] = set()
        self._jwts: dict[str, deque[str]] = {}

    def add(self, secret: str) -> None:
        self._literals.update((secret, msgspec.json.encode(_encodable(secret)).decode()[1:-1]))

    def add_token(self, agent: str, token: str) -> None:
        if _JWT_RUN.fullmatch(token):
            # Tokens are renewed for ever, and older ones have expired.
            if token not in (recent := self._jwts.setdefault(agent, deque(maxlen=4))):
                recent.append(token)
        elif len(token) >= _MIN_SECRET and not _AX_TOKEN.fullmatch(token):
            self.add(token)

    def redact(self, text: str) -> str:
        if "axp_" in text or "rfr_" in text:
            text = _AX_TOKEN.sub(MASK, text)
        found = [each for each in self._literals if each in text]
        if _JWT_START in text:
            candidates = " ".join(_JWT_RUN.findall(text))
            found += (each for recent in self._jwts.values() for each in recent if each in candidates)
        for secret in sorted(found, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text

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


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
