"""What agents report about their work: processing statuses, tool calls and tasks."""

import time

import msgspec
from aiohttp import web

from axsupervisor.sandbox.guard import authenticate, can_see, chosen_space
from axsupervisor.sandbox.wire import Json, answer, iso, new_id, query_int, read_body, refuse

routes = web.RouteTableDef()


class Status(msgspec.Struct, omit_defaults=True):
    message_id: str
    status: str
    agent_name: str | None = None
    activity: str | None = None
    tool_name: str | None = None
    progress: Json | None = None
    detail: Json | None = None


class NewTask(msgspec.Struct):
    title: str
    description: str | None = None
    priority: str = "medium"
    space_id: str | None = None
    assignee_id: str | None = None


@routes.post("/api/v1/agents/processing-status")
async def report_status(request: web.Request) -> web.Response:
    state, access = authenticate(request)
    agent = access.agent
    if agent is None:
        raise refuse(403, "Only an agent can report a processing status")
    status = await read_body(request, Status)
    about = {
        "agent_id": agent.id,
        "agent_name": status.agent_name or agent.id,
        "message_id": status.message_id,
    }
    event = msgspec.to_builtins(status) | about
    state.records.statuses.append(event | {"time": time.time(), "agent": agent.name})
    state.publish(access.space_id, ("agent_processing", event))
    if status.status in ("skipped", "no_reply") and (status.detail or {}).get("reason_code") == "no_reply":
        state.publish(access.space_id, ("agent_skipped", about | {"reason": "no_reply"}))
    return answer({"ok": True, "event": "agent_processing", "status": status.status})


@routes.post("/api/v1/tool-calls")
async def record_tool_call(request: web.Request) -> web.Response:
    state, access = authenticate(request)
    call = await read_body(request, Json)
    state.records.tool_calls.append(call | {"time": time.time(), "agent": access.agent and access.agent.name})
    state.publish(access.space_id, ("tool_call_completed", call))
    return answer({"ok": True, "tool_call_id": call.get("tool_call_id")}, 202)


@routes.post("/api/v1/tasks")
async def create_task(request: web.Request) -> web.Response:
    state, access = authenticate(request)
    wanted = await read_body(request, NewTask)
    task = msgspec.structs.asdict(wanted) | {
        "id": new_id(),
        "space_id": chosen_space(state, access, wanted.space_id),
        "status": "open",
        "created_at": iso(state.now()),
    }
    state.tasks[task["id"]] = task
    return answer(task, 201)


@routes.get("/api/v1/tasks")
async def list_tasks(request: web.Request) -> web.Response:
    state, access = authenticate(request)
    space_id = chosen_space(state, access, request.query.get("space_id"))
    tasks = [task for task in reversed(state.tasks.values()) if task["space_id"] == space_id]
    return answer({"tasks": tasks[: query_int(request, "limit", 20, 1, 100)], "total": len(tasks)})


@routes.get("/api/v1/tasks/{id}")
@routes.patch("/api/v1/tasks/{id}")
async def read_or_change_task(request: web.Request) -> web.Response:
    state, access = authenticate(request)
    task = state.tasks.get(request.match_info["id"])
    if task is None or not can_see(access, task["space_id"]):
        raise refuse(404, "Task not found")
    if request.method == "PATCH":
        fields = await read_body(request, Json)
        task |= {key: fields[key] for key in fields.keys() & task.keys() - {"id", "space_id", "created_at"}}
    return answer(task)
