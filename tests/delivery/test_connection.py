import asyncio
import socket
import threading

import pytest

from axsupervisor.ax.http import Http, Lane


def test_request_withdrawn_while_connecting_is_never_sent(ax, monkeypatch):
    connecting, may_connect, connect = threading.Event(), threading.Event(), socket.create_connection

    def slow_connect(*args, **kwargs):
        connecting.set()
        may_connect.wait(20)
        return connect(*args, **kwargs)

    async def withdraw():
        http = Http(ax.url)
        call = asyncio.create_task(http.call(Lane.MESSAGES, "POST", "/api/v1/messages", json={}))
        await asyncio.to_thread(connecting.wait, 20)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        may_connect.set()
        while not http._idle:
            await asyncio.sleep(0.01)
        await http.call(Lane.MESSAGES, "GET", "/.well-known/oauth-protected-resource")
        http.close()

    monkeypatch.setattr(socket, "create_connection", slow_connect)
    asyncio.run(withdraw())
    assert [each["method"] for each in ax.requests()] == ["GET"]
