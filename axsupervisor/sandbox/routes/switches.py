"""An agent's control state and the platform-wide stop. No event announces a change to either."""

from aiohttp import web

from axsupervisor.sandbox.control import Patch
from axsupervisor.sandbox.guard import authenticate
from axsupervisor.sandbox.state import State
from axsupervisor.sandbox.wire import answer, read_body, refuse
from axsupervisor.sandbox.world import Agent

routes = web.RouteTableDef()


@routes.get("/auth/agents/{agent}/control")
async def read_control(request: web.Request) -> web.Response:
    state, agent = _own_agent(request)
    return answer(state.controls.state(agent, state.now()))


@routes.patch("/auth/agents/{agent}/control")
async def change_control(request: web.Request) -> web.Response:
    state, agent = _own_agent(request)
    patch = await read_body(request, Patch)
    if patch.scope == "global":
        raise refuse(403, "Global controls need a platform admin")
    return answer(state.change_control(agent, patch))


@routes.get("/api/v1/fleet-control")
async def read_fleet_control(request: web.Request) -> web.Response:
    state, _ = authenticate(request)
    return answer(state.fleet)


def _own_agent(request: web.Request) -> tuple[State, Agent]:
    state, access = authenticate(request)
    agent = state.world.agent(request.match_info["agent"])
    if agent.owner is not access.owner:
        raise refuse(403, "You can only manage controls for your own agents")
    return state, agent
