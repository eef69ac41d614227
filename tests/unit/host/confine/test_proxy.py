"""The proxy, on a loopback listener that stands in for the one inside an agent's network."""

import asyncio
import contextlib
import socket

import pytest

from axsupervisor.core.allowed_hosts import AllowedHosts
from axsupervisor.host.confine.proxy import MAX_CONNECTIONS, Proxy


class Rig:
    """A proxy, and a server that keeps the head of each request and answers 200."""

    async def start(self, stack, allowed, env=None):
        self.heads, self.refused = [], []
        server = await stack.enter_async_context(await asyncio.start_server(self._serve, "127.0.0.1"))
        stack.callback(server.close_clients)
        self.port = server.sockets[0].getsockname()[1]
        self.proxy = Proxy(
            AllowedHosts("text", [each.format(port=self.port) for each in allowed]),
            {name: value.format(port=self.port) for name, value in (env or {}).items()},
            lambda host: self.refused.append(str(host)),
        )
        stack.callback(self.proxy.close)
        self._stack = stack
        with (
            socket.socket(fileno=self.proxy.far_end) as inside,
            socket.create_server(("127.0.0.1", 0)) as door,
        ):
            socket.send_fds(inside, [b"."], [door.fileno()])
            self._door = door.getsockname()

    async def _serve(self, reader, writer):
        with contextlib.closing(writer):
            self.heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await reader.read()

    async def connect(self):
        reader, writer = await asyncio.open_connection(*self._door)
        self._stack.callback(writer.close)
        return reader, writer

    async def status_of(self, request):
        reader, writer = await self.connect()
        writer.write(request.format(port=self.port).encode() + b"\r\n\r\n")
        return int((await reader.readline()).split()[1])


def with_rig(scenario, *allowed, env=None):
    async def run():
        async with asyncio.timeout(30), contextlib.AsyncExitStack() as stack:
            await (rig := Rig()).start(stack, allowed, env)
            return await scenario(rig), rig

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("request_line", "status", "refused"),
    [
        ("CONNECT 127.0.0.1:{port} HTTP/1.1", 200, []),
        ("GET http://127.0.0.1:{port}/ HTTP/1.1", 200, []),
        ("CONNECT refused.invalid:443 HTTP/1.1", 403, ["refused.invalid"]),
        ("GET http://refused.invalid:81/ HTTP/1.1", 403, ["refused.invalid:81"]),
        ("CONNECT 127.0.0.1:{port}@refused.invalid:443 HTTP/1.1", 400, []),
        ("CONNECT \x1b[2J:443 HTTP/1.1", 400, []),
        ("GET / HTTP/1.1", 400, []),
        ("nonsense", 400, []),
    ],
)
def test_only_a_listed_host_is_reached(request_line, status, refused):
    answer, rig = with_rig(lambda rig: rig.status_of(request_line), "127.0.0.1:{port}")
    assert (answer, rig.refused) == (status, refused)


def test_a_listed_name_that_resolves_to_this_host_is_refused_with_the_address_to_list():
    answer, rig = with_rig(lambda rig: rig.status_of("CONNECT 127.1:{port} HTTP/1.1"), "127.1:{port}")
    assert (answer, rig.refused) == (403, [f"127.0.0.1:{rig.port}"])


def test_the_hosts_own_proxy_is_asked_for_a_tunnel():
    env = {"HTTPS_PROXY": "http://ann:p%40ss@127.0.0.1:{port}"}
    answer, rig = with_rig(lambda rig: rig.status_of("CONNECT a.invalid:443 HTTP/1.1"), "a.invalid", env=env)
    assert answer == 200
    assert rig.heads[0].startswith("CONNECT a.invalid:443 ") and "Basic YW5uOnBAc3M=" in rig.heads[0]


def test_connections_past_the_limit_wait_and_all_end_with_the_agent():
    async def scenario(rig):
        idle = [await rig.connect() for _ in range(MAX_CONNECTIONS)]
        late = asyncio.create_task(rig.status_of("nonsense"))
        assert not (await asyncio.wait([late], timeout=0.2))[0]
        idle.pop()[1].close()
        assert await late == 400
        rig.proxy.close()
        assert {await reader.read() for reader, _ in idle} == {b""}

    with_rig(scenario)
