"""POST /sandbox/<operation>: a JSON object of arguments in, the operation's result out."""

import inspect
from typing import Any

import msgspec
from aiohttp import web

from axsupervisor.sandbox.admin import Admin
from axsupervisor.sandbox.state import STATE
from axsupervisor.sandbox.wire import answer, refuse

routes = web.RouteTableDef()


def _argument_shape(name: str) -> type[msgspec.Struct]:
    """The method's signature as a struct, so that wrong arguments are refused before it runs."""
    _, *parameters = inspect.signature(getattr(Admin, name)).parameters.values()
    fields: list[Any] = [
        (each.name, each.annotation)
        if each.default is each.empty
        else (each.name, each.annotation, each.default)
        for each in parameters
    ]
    return msgspec.defstruct(name, fields, forbid_unknown_fields=True)


_SHAPES = {name: _argument_shape(name) for name in vars(Admin) if not name.startswith("_")}


@routes.post("/sandbox/{operation}")
async def operate(request: web.Request) -> web.Response:
    name = request.match_info["operation"]
    if name not in _SHAPES:
        raise refuse(404, f"The sandbox has no operation called {name}")
    try:
        arguments = msgspec.json.decode(await request.read() or b"{}", type=_SHAPES[name])
        result = getattr(Admin(request.app[STATE]), name)(**msgspec.structs.asdict(arguments))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise refuse(400, f"{name}: {error}") from None
    return answer(await result if inspect.isawaitable(result) else result)
