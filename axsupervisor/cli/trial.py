"""`try`: one turn as the daemon would run it, with nothing stored and nothing posted."""

import argparse
import asyncio
import os
import signal
import time
import uuid
from typing import TypedDict

from axsupervisor.cli.agents import configured_name
from axsupervisor.cli.output import print_json, remark, remark_on_files, say
from axsupervisor.core.config import AgentSpec, Config
from axsupervisor.core.errors import Problem
from axsupervisor.core.mention import Charge
from axsupervisor.core.model import Author, Message
from axsupervisor.core.outgoing import FileOutcome
from axsupervisor.core.parts import declines
from axsupervisor.core.problems import allow_host_advice, allow_tool_advice
from axsupervisor.core.replies import is_silence
from axsupervisor.core.routing import prompt_of
from axsupervisor.core.secrets import Secrets
from axsupervisor.core.switches import Gate
from axsupervisor.host.accounts import operator
from axsupervisor.host.capped_log import AgentLog
from axsupervisor.host.clock import Clock
from axsupervisor.host.config_file import load_config
from axsupervisor.host.confine.confiner import Confiner, passing_processes
from axsupervisor.host.markers import LocalSwitches, places_of
from axsupervisor.host.offline_check import typing_findings
from axsupervisor.host.outbox_folder import OutboxFolder
from axsupervisor.host.paths import Paths, find_paths
from axsupervisor.host.signals import on_signal
from axsupervisor.protocols.base import Denied, Failure, Progress, Refusal, Reply, Report, Turn
from axsupervisor.relay.spool import Spool
from axsupervisor.service import mac_limits
from axsupervisor.supervise.program import Program
from axsupervisor.supervise.turn import RunningTurn
from axsupervisor.supervise.worker import Ending, NotDelivered, Worker

_SWITCH_POLL_S = 0.05


class _Result(TypedDict):
    reply: str | None
    error: str | None
    cost_usd: float
    denied: list[str]
    refused_hosts: list[str]
    files: list[FileOutcome]


def run(args: argparse.Namespace) -> int:
    paths = find_paths()
    config = load_config(paths)
    spec = config.agents[configured_name(config, args.name, paths)]
    for finding in typing_findings(config, paths):
        if finding.agent == spec.name:
            remark(f"{finding.severity}: {finding}")
    for finding in mac_limits.folder_findings(spec, paths):  # `try` has the terminal's permissions
        remark(f"{finding.severity}: {finding}")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored
    result = asyncio.run(_Trial(spec, config, paths).run(args.prompt.encode(errors="replace").decode()))
    if args.json:
        print_json(result)
    elif result["error"]:
        raise Problem(f"the turn failed: {result['error']}")
    elif result["reply"] is None and not result["files"]:
        remark("The agent chose not to reply; nothing would be posted.")
    else:
        if result["reply"]:
            say(result["reply"])
        remark_on_files(result["files"])
    return int(bool(result["error"]))


class _Trial:
    def __init__(self, spec: AgentSpec, config: Config, paths: Paths) -> None:
        self._spec = spec
        self._config = config
        self._paths = paths
        self._secrets = Secrets()
        self._switches = LocalSwitches(paths)
        self._charge = Charge()
        self._denied: list[str] = []
        self._refused_hosts: list[str] = []

    async def run(self, content: str) -> _Result:
        spec, clock, redact = self._spec, Clock(), self._secrets.redact
        for number in (signal.SIGTERM, signal.SIGHUP):
            on_signal(number, lambda: signal.raise_signal(signal.SIGINT))
        self._obey_switches()
        processes = passing_processes(self._paths)
        confiner = Confiner(self._paths, processes, lambda: self._config)
        await confiner.probe(spec)
        program = Program(spec, self._paths, self._secrets, confiner)
        program.check()
        output = AgentLog(self._show_output, redact)
        tree = processes.new_tree(spec.name)
        outbox = OutboxFolder(f"{self._paths.outboxes_dir}/{spec.name}/try-{os.getpid()}")
        worker = Worker(
            program, tree, self, processes=processes, clock=clock, output=output, redact=redact, outbox=outbox
        )
        turn: RunningTurn = RunningTurn(
            worker,
            clock,
            may_begin=lambda: True,
            budget_left=lambda: spec.daily_usd - self._charge.usd + turn.unsure_usd,
            on_charge=self._on_charge,
            on_report=self._on_report,
        )
        author = Author(str(uuid.uuid4()), operator().name, is_agent=False)
        message = Message(str(uuid.uuid4()), str(uuid.uuid4()), "main", content, author, time.time())
        request = Turn(message, prompt_of(content, spec.name), message.id, message.id)
        running = asyncio.create_task(turn.run(None, request, spec.turn_timeout))
        end = worker.kill
        try:
            while not (await asyncio.wait([running], timeout=_SWITCH_POLL_S))[0]:
                self._obey_switches()
            end = worker.stop
            files = await self._keep_files(running.result(), outbox, message.id)
        finally:
            running.cancel()
            end()
            await worker.vacated()
            outbox.remove()
        return self._result(running.result(), turn, files)

    async def _keep_files(self, ending: Ending | None, outbox: OutboxFolder, key: str) -> list[FileOutcome]:
        if not (isinstance(ending, Reply) and not declines(ending.text) and (left := outbox.take())):
            return []
        spool = Spool(self._paths, self._secrets)
        spool.prune()
        return [
            spool.report(each, for_operator=True) for each in await spool.keep(left, key, for_operator=True)
        ]

    def _result(self, ending: Ending | None, turn: RunningTurn, files: list[FileOutcome]) -> _Result:
        reply = error = None
        match ending:
            case Reply(text):
                reply = None if is_silence(text) else self._secrets.redact(text.strip())
            case Failure(reason) | Refusal(reason=reason) | NotDelivered(reason) if not turn.stopped:
                error = self._secrets.redact(reason)
            case _:
                error = turn.stopped.why if turn.stopped else "it did not begin"
        return {
            "reply": reply,
            "error": error,
            "cost_usd": self._charge.usd,
            "denied": self._denied,
            "refused_hosts": self._refused_hosts,
            "files": files,
        }

    def _obey_switches(self) -> None:
        for switch in self._switches.scan().switches(places_of(self._spec, self._paths)):
            if switch.gate > Gate.HELD:
                raise Problem(f"{self._spec.name} is {switch.describe()}; lift that first")

    def _show_output(self, data: bytes) -> None:
        for line in data.decode(errors="replace").splitlines():
            remark(f"log: {line.partition(' ')[2]}")

    def _on_charge(self, charge: Charge) -> None:
        self._charge = self._charge.plus(charge)

    def _on_report(self, report: Report) -> None:
        match report:
            case Progress(status, activity, tool_name):
                remark(self._secrets.redact(f"{status}: {activity or tool_name}"))
            case Denied(tool):
                self._denied.append(tool := self._secrets.redact(tool))
                remark(f"denied: {tool}; to allow it, {allow_tool_advice(tool)}")

    def on_host_refused(self, host: str) -> None:
        if host not in self._refused_hosts:
            self._refused_hosts.append(host)
            remark(f"refused: {host}; {allow_host_advice([host])}")

    # A worker's news, which the turn's ending also tells.

    def on_crash(self, reason: str, life_s: float) -> None:
        pass

    def on_unstartable(self, problem: Problem) -> None:
        pass

    def on_vacant(self, processes: int, cut_short_in: str | None) -> None:
        pass
