"""Keeps tokens and model keys out of logs and replies."""

import re
from collections import deque
from collections.abc import Mapping

MASK = "[redacted]"
_AX_TOKEN = re.compile(r"axp_[ua]_[\w-]+\.[\w.~+/=-]{8,}|rfr_[\w-]{16,}")
_JWT = re.compile(r"eyJ[\w-]{4,500}\.[\w-]{4,4000}\.[\w-]+")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)


class Secrets:
    def __init__(self) -> None:
        self._literals: set[str] = set()
        self._jwts: set[str] = set()
        self._recent_jwts: dict[str, deque[str]] = {}

    def add_token(self, agent: str, token: str) -> None:
        if _JWT.fullmatch(token):
            # Tokens are renewed for ever, and older ones have expired.
            recent = self._recent_jwts.setdefault(agent, deque())
            if token not in recent:
                recent.append(token)
                self._jwts.add(token)
            if len(recent) > 4:
                self._jwts.discard(recent.popleft())
        elif len(token) >= 8 and not _AX_TOKEN.fullmatch(token):
            self._literals.add(token)

    def add_variables(self, variables: Mapping[str, str]) -> None:
        self._literals.update(
            value
            for name, value in variables.items()
            if _SECRET_NAME.search(name) and len(value) >= 8 and not value.startswith("/")
        )

    def redact(self, text: str) -> str:
        if "axp_" in text or "rfr_" in text:
            text = _AX_TOKEN.sub(MASK, text)
        if "eyJ" in text:
            text = _JWT.sub(lambda found: MASK if found[0] in self._jwts else found[0], text)
        for literal in sorted((each for each in self._literals if each in text), key=len, reverse=True):
            text = text.replace(literal, MASK)
        return text
