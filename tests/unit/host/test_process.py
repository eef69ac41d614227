"""Many children at once: a fault in the handling of one stays with that child, and none waits for another."""

import asyncio
import gc
import os
import threading

from axsupervisor.host.accounts import operator
from axsupervisor.host.containment import Sessions
from axsupervisor.host.process import Command, Processes


class Exit:
    def __init__(self, faulty_in=None):
        self.code = asyncio.get_running_loop().create_future()
        self._faulty_in = faulty_in

    def on_stdout(self, data):
        if self._faulty_in == "on_stdout":
            raise ZeroDivisionError

    def on_stderr(self, data):
        pass

    def on_exit(self, code):
        self.code.set_result(code)
        if self._faulty_in == "on_exit":
            raise ZeroDivisionError


def spawn(processes, name, script, listener):
    tree = processes.new_tree(name)
    command = Command("/bin/sh", ["sh", "-c", script], {"PATH": os.defpath}, "/", operator())
    return tree, processes.spawn(tree, command, listener)


def faults_of(scenario):
    faults = []

    async def run():
        asyncio.get_running_loop().set_exception_handler(lambda _, seen: faults.append(seen["exception"]))
        async with asyncio.timeout(20):
            await scenario()

    asyncio.run(run())
    return [type(fault) for fault in faults]


def test_every_exit_is_reported_though_handlers_raise(tmp_path):
    async def scenario():
        processes = Processes(Sessions(str(tmp_path)))
        listeners = [Exit("on_exit"), Exit("on_stdout"), Exit()]
        children = [spawn(processes, "a", "echo; exit 3", listener)[1] for listener in listeners]
        for child in children:  # so that one round reaps them all
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        processes._reap()
        assert [await listener.code for listener in listeners] == [3, 3, 3]

    assert faults_of(scenario) == [ZeroDivisionError] * 2


def test_trees_end_though_a_listing_and_a_kill_raise(tmp_path):
    class Flaky(Sessions):
        listings = kills = 0

        def members(self, trees, roots):
            self.listings += 1
            if self.listings <= 2:
                raise SystemError
            return super().members(trees, roots)

        def kill(self, tree, pids):
            self.kills += 1
            if self.kills == 1:
                raise ZeroDivisionError
            super().kill(tree, pids)

    async def scenario():
        processes = Processes(Flaky(str(tmp_path)))
        trees = [spawn(processes, name, "exec sleep 60", Exit())[0] for name in "ab"]
        assert await asyncio.gather(*map(processes.end, trees)) == [1, 1]

    assert faults_of(scenario) == [SystemError, SystemError, ZeroDivisionError]


def test_trees_that_end_together_are_all_signalled_after_one_listing(tmp_path):
    class Counting(Sessions):
        listings = 0

        def members(self, trees, roots):
            self.listings += 1
            return super().members(trees, roots)

    async def scenario():
        processes = Processes(containment := Counting(str(tmp_path)))
        started = [spawn(processes, name, "exec sleep 60", Exit()) for name in "abcde"]
        with processes.ending_together():
            endings = [processes.end(tree) for tree, _ in started]
        for _, child in started:  # with no round of the loop
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert containment.listings == 1
        assert await asyncio.gather(*endings) == [1] * 5

    assert faults_of(scenario) == []


def test_a_child_that_ends_before_it_has_joined_its_cgroup_is_no_fault(tmp_path):
    has_ended = threading.Event()

    class Slow(Sessions):
        joins_after_spawn = True

        def join(self, tree, pid):
            has_ended.wait(20)
            raise ProcessLookupError

    async def scenario():
        processes = Processes(Slow(str(tmp_path)))
        await processes.end(spawn(processes, "a", "exit", Exit())[0])
        has_ended.set()
        await asyncio.get_running_loop().shutdown_default_executor()
        gc.collect()

    assert faults_of(scenario) == []
