"""`shell`: a shell or a command with an agent's user, environment, folder and confinement."""

import argparse
import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from functools import partial

from axsupervisor.cli.agents import configured_name
from axsupervisor.core.allowed_hosts import Host
from axsupervisor.core.config import AgentSpec, Config
from axsupervisor.core.errors import Problem
from axsupervisor.core.problems import allow_host_advice
from axsupervisor.host.agent_setup import prepare_setup
from axsupervisor.host.config_file import load_config
from axsupervisor.host.confine.confiner import Confiner, passing_processes
from axsupervisor.host.paths import Paths, find_paths
from axsupervisor.host.process import Command
from axsupervisor.host.signals import on_signal
from axsupervisor.host.terminal import relayed_terminal

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(args: argparse.Namespace) -> int:
    return _run(find_paths(), args.name, args.program)


def _run(paths: Paths, name: str, words: Sequence[str]) -> int:
    config = load_config(paths)
    spec = config.agents[configured_name(config, name, paths)]
    code = asyncio.run(_Visit().run(spec, config, paths, words))
    return code if code >= 0 else 128 - code


class _Visit:
    def __init__(self) -> None:
        self._refused: dict[str, None] = {}

    async def run(self, spec: AgentSpec, config: Config, paths: Paths, words: Sequence[str]) -> int:
        loop, processes = asyncio.get_running_loop(), passing_processes(paths)
        self._exit: asyncio.Future[int] = loop.create_future()
        confiner, setup = Confiner(paths, processes, lambda: config), prepare_setup(spec, paths)
        await confiner.probe(spec)
        confinement = confiner.confine(spec, setup, self._on_refused, for_program=False)
        argv = setup.argv(tuple(words)) or (setup.env.get("SHELL") or "/bin/sh",)
        env = {name: os.environ[name] for name in ("TERM", "COLORTERM") if name in os.environ} | setup.env
        command = Command(setup.find_program(argv[0]), argv, env, setup.workdir, setup.account)
        if not words and os.isatty(0):
            _remark(f"This shell is {spec.name}'s, confined: {confiner.standing(spec)}. `exit` leaves it.")
        tree = processes.new_tree(spec.name)
        for number in _ENDINGS:
            on_signal(number, partial(self.on_exit, -number))
        with _streams() as streams:
            confinement = confinement and confinement._replace(keeps_terminal=os.isatty(streams[0]))
            try:
                child = processes.spawn(
                    tree, command._replace(confinement=confinement, streams=streams), self
                )
                code = await self._exit
            finally:
                await processes.end(tree)
        for host in self._refused:
            _remark(f"refused: {host}; {allow_host_advice([host])}")
        if child.start_error:
            raise Problem(f"{argv[0]} did not start", "see the message above")
        return code

    def _on_refused(self, host: Host) -> None:
        self._refused[str(host)] = None

    def on_stdout(self, data: bytes) -> None:
        pass

    on_stderr = on_stdout

    def on_exit(self, code: int) -> None:
        if not self._exit.done():
            self._exit.set_result(code)


@contextlib.contextmanager
def _streams() -> Iterator[tuple[int, int, int]]:
    if os.isatty(0) and os.isatty(1):
        with relayed_terminal() as terminal:
            yield terminal, terminal, terminal if os.isatty(2) else 2
    else:
        with open(os.devnull, "rb") as nothing:
            yield nothing.fileno() if os.isatty(0) else 0, 1, 2


def _remark(text: str) -> None:
    print(text, file=sys.stderr)


if __name__ == "__main__":  # how `doctor` asks an agent's program
    try:
        sys.exit(_run(Paths(*sys.argv[1:3]), sys.argv[3], sys.argv[4:]))
    except Problem as problem:
        sys.exit(str(problem))
