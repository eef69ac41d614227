"""Who is calling, and whether they may."""

from aiohttp import web

from axsupervisor.sandbox.credentials import Access
from axsupervisor.sandbox.state import STATE, State
from axsupervisor.sandbox.wire import bearer, checked_id, nested, refuse

SCOPE_AREAS = ("messages", "agents", "tasks", "context", "spaces")
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")


def authenticate(request: web.Request, token: str | None = None) -> tuple[State, Access]:
    state = request.app[STATE]
    now = state.now()
    token = token or bearer(request)
    if not token:
        raise refuse(401, "Not authenticated")
    access = state.credentials.access.get(token)
    if access is None or access.expires_at <= now or (state.options.oauth_only and not access.oauth):
        raise refuse(401, "Invalid or expired token")
    if agent := access.agent:
        if agent.status != "active":
            raise refuse(401, "Agent is inactive")
        if state.options.refuse_disabled and (reason := state.controls.why_disabled(agent, now)):
            raise refuse(403, reason)
    if access.oauth:
        _check_scope(request, access.scope.split())
    return state, access


def chosen_space(state: State, access: Access, space_id: str | None) -> str:
    """The space a request is about. An agent's token is good for one space only."""
    if not space_id or space_id == access.space_id:
        return access.space_id
    space_id = checked_id(space_id, "space_id")
    if space_id not in state.world.spaces or (access.agent and space_id != access.space_id):
        raise refuse(403, "Access denied to this space")
    return space_id


def can_see(access: Access, space_id: str) -> bool:
    return access.agent is None or space_id in (access.space_id, access.agent.space_id)


def refuse_other_sites(request: web.Request) -> None:
    """Keep web pages away from the routes that need no token. `Host` gives away DNS rebinding."""
    host = request.headers.get("Host", "")
    if (
        not any(host == name or host.startswith(f"{name}:") for name in _LOOPBACK_NAMES)
        or request.headers.get("Origin", f"http://{host}") != f"http://{host}"
        or request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    ):
        raise refuse(403, "The sandbox does not take requests from other sites")


def _check_scope(request: web.Request, scopes: list[str]) -> None:
    verb = "read" if request.method in ("GET", "HEAD") else "write"
    if f"ax-api/mcp:{verb}" in scopes:
        return
    area = next((part for part in request.path.split("/") if part in SCOPE_AREAS), "agents")
    if f"{area}.{verb}" not in scopes:
        raise nested(403, "insufficient_scope", f"This route needs {area}.{verb}")
