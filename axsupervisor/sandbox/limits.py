"""aX's three rate limiters, at production settings. Time is passed in, on the monotonic clock."""

import math
import time
from collections import Counter, defaultdict, deque
from typing import NamedTuple

from axsupervisor.sandbox.credentials import Claims
from axsupervisor.sandbox.wire import Refusal, iso

FLOOD_WINDOWS = ((50, 5), (100, 10), (500, 60))  # more than this many requests in this many seconds
FLOOD_BLOCK_S = 600
FLOOD_EXEMPT = ("/oauth", "/mcp", "/api/sse")
BREAKER_EXEMPT = ("/auth", "/api/sse")
EXCHANGE_FAILURES, EXCHANGE_WINDOW_S = 10, 300

# Path prefix, requests a minute, requests in 5 s. The first match counts.
CEILINGS = (
    ("/api/v1/messages", 200, 50),
    ("/api/v1/tasks", 100, 20),
    ("/api", 100, 30),
    ("/auth/me", 60, 20),
    ("/auth", 1000, 200),
    ("/oauth", 30, 10),
    ("/.well-known", 30, 10),
)
CEILINGS_WITHOUT_BEARER = (("/oauth/token", 60, 20), ("/oauth/register", 20, 5), *CEILINGS)


class Caller(NamedTuple):
    address: str
    claims: Claims | None = None
    name_header: str = ""
    has_authorization: bool = False


class Limiter:
    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._flood: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=501))
        self._blocked_until: dict[str, float] = {}
        self._admitted: dict[tuple[str, bool], deque[float]] = defaultdict(deque)
        self._refusals: Counter[str] = Counter()
        self._tripped_until: dict[str, float] = {}
        self._failures: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=EXCHANGE_FAILURES))

    def admit(self, caller: Caller, path: str, now: float) -> dict[str, str]:
        """Count a request and return the headers for its answer, or raise the 429."""
        flood_key = route_key = caller.address
        if claims := caller.claims:
            flood_key = f"{claims.agent_name or caller.name_header}:{claims.sub[:8]}"
            route_key = f"{caller.name_header}:{claims.sub[:8]}"
        self._check_flood(flood_key, path, now)
        self._check_breaker(route_key, path, now)
        for prefix, per_minute, per_burst in (
            CEILINGS if caller.has_authorization else CEILINGS_WITHOUT_BEARER
        ):
            if path.startswith(prefix):
                return self._check_route(route_key, path.startswith("/api"), per_minute, per_burst, now)
        return {}

    def note_failed_exchange(self, key_id: str, now: float) -> None:
        self._failures[key_id].append(now)

    def exchange_locked(self, key_id: str, now: float) -> bool:
        return _wait_s(self._failures.get(key_id, deque()), EXCHANGE_FAILURES, EXCHANGE_WINDOW_S, now) > 0

    def _check_flood(self, key: str, path: str, now: float) -> None:
        if self._blocked_until.get(key, now) > now:
            raise Refusal(429, {"error": "IP temporarily blocked", "type": "ip_blocked"})
        if path.startswith(FLOOD_EXEMPT):
            return
        times = self._flood[key]
        times.append(now)
        if any(_wait_s(times, most + 1, window_s, now) > 0 for most, window_s in FLOOD_WINDOWS):
            self._blocked_until[key] = now + FLOOD_BLOCK_S
            self._counts["blocks"] += 1
            raise Refusal(429, {"error": "DDoS pattern detected", "type": "ddos_protection"})

    def _check_breaker(self, key: str, path: str, now: float) -> None:
        wait_s = math.ceil(self._tripped_until.get(key, now) - now)
        if wait_s > 0 and not path.startswith(BREAKER_EXEMPT):
            body = {
                "error": "client_blocked",
                "type": "agent_circuit_breaker",
                "retry_after": wait_s,
                "reason": "Repeated rate limit violations",
            }
            raise Refusal(429, body, {"Retry-After": str(wait_s)})

    def _check_route(
        self, key: str, api: bool, per_minute: int, per_burst: int, now: float
    ) -> dict[str, str]:
        # One counter for all of /api and one for the rest: the route only sets the ceiling.
        times = self._admitted[key, api]
        while times and now - times[0] >= 60:
            times.popleft()
        wait_s = math.ceil(max(_wait_s(times, per_minute, 60, now), _wait_s(times, per_burst, 5, now)))
        if wait_s > 0:
            self._refusals[key] += 1
            if self._refusals[key] >= 5:
                self._tripped_until[key] = now + (120 if self._refusals[key] >= 7 else 30)
                self._counts["breaker_trips"] += 1
            body = {
                "error": "rate_limited",
                "key": key,
                "retry_after": wait_s,
                "next_allowed_at": iso(time.time() + wait_s),
                "message": f"Rate limit exceeded. Try again in {wait_s} seconds.",
            }
            raise Refusal(429, body, {"Retry-After": str(wait_s)})
        times.append(now)
        return {
            "X-RateLimit-Limit": str(per_minute),
            "X-RateLimit-Remaining": str(per_minute - len(times)),
            "X-RateLimit-Reset": str(int(time.time()) + 60),
            "X-RateLimit-Window": "60",
            "X-RateLimit-Key": key if key.isascii() and key.isprintable() else ascii(key),
        }


def _wait_s(times: deque[float], count: int, window_s: float, now: float) -> float:
    """How long until the window holds fewer than `count` of these times; not positive if it already does."""
    return times[-count] + window_s - now if len(times) >= count else 0.0
