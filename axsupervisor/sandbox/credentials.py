"""Everything a caller can present: PATs, access tokens, device codes and refresh tokens.

Access tokens are JWTs because clients read their claims, but they are checked by look-up.
"""

import base64
import hmac
import secrets
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec

from axsupervisor.sandbox.wire import Json, encode
from axsupervisor.sandbox.world import Agent, Person

OAUTH_SCOPE = "openid offline_access ax-api/mcp:read ax-api/mcp:write"
REFRESH_TTL_S = 30 * 86400


@dataclass(slots=True)
class Pat:
    owner: Person
    agent: Agent | None
    for_user: bool  # otherwise an agent's, which is an enrolment PAT until `agent` is set


@dataclass(frozen=True, slots=True)
class Access:
    owner: Person
    agent: Agent | None
    space_id: str
    token_class: str
    scope: str
    oauth: bool
    expires_at: float


@dataclass(frozen=True, slots=True)
class Grant:
    agent: Agent
    space_id: str
    client_id: str
    resource: str
    scope: str


@dataclass(slots=True)
class Refresh:
    grant: Grant
    expires_at: float
    spent: bool = False


@dataclass(slots=True)
class DeviceLogin:
    client_id: str
    resource: str
    scope: str
    agent_name: str | None
    expires_at: float
    approved: bool | None = None
    space_id: str = ""  # the one that the owner had open at the approval
    device_code: str = field(default_factory=lambda: secrets.token_urlsafe(32))
    user_code: str = field(default_factory=lambda: secrets.token_hex(4).upper())


class Credentials:
    def __init__(self) -> None:
        self.pats: dict[str, Pat] = {}
        self.access: dict[str, Access] = {}
        self.refresh: dict[str, Refresh] = {}
        self.clients: dict[str, str] = {}  # id to name
        self.logins: dict[str, DeviceLogin] = {}  # by device code
        self._usual_pat: dict[str, str] = {}
        self._key = secrets.token_bytes(32)
        self._prune_at = 1024

    def new_pat(self, owner: Person, agent: Agent | None = None, *, for_user: bool = False) -> str:
        token = f"axp_{'u' if for_user else 'a'}_{secrets.token_hex(6)}.{secrets.token_urlsafe(32)}"
        self.pats[token] = Pat(owner, agent, for_user)
        return token

    def pat_of(self, holder: Person | Agent) -> str:
        """The same PAT each time, until it is revoked."""
        if self._usual_pat.get(holder.id) not in self.pats:
            self._usual_pat[holder.id] = (
                self.new_pat(holder.owner, holder)
                if isinstance(holder, Agent)
                else self.new_pat(holder, for_user=True)
            )
        return self._usual_pat[holder.id]

    def new_client(self, name: str) -> str:
        client_id = f"ax_dcr_{secrets.token_hex(12)}"
        self.clients[client_id] = name
        return client_id

    def new_access_token(self, access: Access, issuer: str, now: float) -> str:
        agent = access.agent
        claims: Json = {
            "iss": issuer,
            "aud": "ax-api",
            "sub": f"agent:{agent.id}" if agent else f"user:{access.owner.id}",
            "token_class": access.token_class,
            "owner_user_id": access.owner.id,
            "authorized_space_id": access.space_id,
            "scope": access.scope,
            "iat": int(now),
            "exp": int(access.expires_at),
            "jti": secrets.token_hex(8),
        }
        if agent:
            claims["agent_id"] = agent.id
        if agent and access.oauth:
            claims |= {"agent_name": agent.name, "space_id": access.space_id}
        signed = _base64(encode({"alg": "HS256", "typ": "JWT"})) + "." + _base64(encode(claims))
        token = signed + "." + _base64(hmac.digest(self._key, signed.encode(), "sha256"))
        if len(self.access) >= self._prune_at:
            self.access = {key: held for key, held in self.access.items() if held.expires_at > now}
            self._prune_at = 1024 + 2 * len(self.access)
        self.access[token] = access
        return token

    def new_pair(self, grant: Grant, issuer: str, now: float, ttl_s: float) -> Json:
        access = Access(
            grant.agent.owner, grant.agent, grant.space_id, "agent_access", grant.scope, True, now + ttl_s
        )
        refresh_token = f"rfr_{secrets.token_urlsafe(32)}"
        self.refresh[refresh_token] = Refresh(grant, now + REFRESH_TTL_S)
        return {
            "access_token": self.new_access_token(access, issuer, now),
            "refresh_token": refresh_token,
            "token_type": "Bearer",
            "expires_in": whole(ttl_s),
            "scope": grant.scope,
        }

    def login_by_user_code(self, user_code: str, now: float) -> DeviceLogin | None:
        code = user_code.strip().upper().replace("-", "")
        waiting = (login for login in self.logins.values() if login.expires_at > now)
        return next((login for login in waiting if login.user_code == code), None)

    def expire(self, agent: Agent | None) -> None:
        self.access = {key: held for key, held in self.access.items() if agent and held.agent is not agent}

    def revoke(self, agent: Agent) -> None:
        self.pats = {key: pat for key, pat in self.pats.items() if pat.agent is not agent}
        self.refresh = {key: held for key, held in self.refresh.items() if held.grant.agent is not agent}


def whole(seconds: float) -> float:
    """aX sends whole seconds; only a test's fractional setting goes out as a fraction."""
    return int(seconds) if seconds == int(seconds) else seconds


class Claims(msgspec.Struct, frozen=True):
    sub: str
    agent_name: str | None = None
    agent_id: str | None = None


@lru_cache(maxsize=8192)
def unverified_claims(token: str) -> Claims | None:
    """What the rate limiter sees: it runs before authentication and takes any JWT at its word."""
    try:
        _, payload, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(payload), type=Claims)
    except ValueError, msgspec.DecodeError:
        return None


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
