"""`try`: one turn through the daemon's own runner, with nothing stored and nothing posted."""

import argparse
import asyncio
import signal
import sys
import time
import uuid
from typing import Any

from axsupervisor.cli.agents import configured_name
from axsupervisor.cli.output import print_json, say
from axsupervisor.core.config import AgentSpec
from axsupervisor.core.errors import Problem
from axsupervisor.core.model import Author, Message
from axsupervisor.core.replies import is_silence
from axsupervisor.core.routing import prompt_of
from axsupervisor.core.secrets import Secrets
from axsupervisor.core.switches import Gate
from axsupervisor.core.text import printable
from axsupervisor.daemon.runner import TERM_GRACE_S, Runner, Workbench, describe_spawn_error
from axsupervisor.host.accounts import operator
from axsupervisor.host.capped_log import AgentLog
from axsupervisor.host.clock import AwakeClock
from axsupervisor.host.config_file import load_config
from axsupervisor.host.containment import best_containment
from axsupervisor.host.markers import LocalSwitches, places_of
from axsupervisor.host.paths import Paths, find_paths
from axsupervisor.host.process import Processes
from axsupervisor.protocols.base import Denied, Failure, Progress, Refusal, Reply, Report, Turn, Usage

_SWITCH_POLL_S = 0.05


def run(args: argparse.Namespace) -> int:
    paths = find_paths()
    config = load_config(paths)
    spec = config.agents[configured_name(config, args.name, paths)]
    result = asyncio.run(_Trial(spec, paths).run(args.prompt.encode(errors="replace").decode()))
    if args.json:
        print_json(result)
    elif result["error"]:
        raise Problem(f"the turn failed: {result['error']}")
    elif result["reply"] is None:
        _remark("The agent chose not to reply; nothing would be posted.")
    else:
        say(result["reply"])
    return int(bool(result["error"]))


def _remark(text: str) -> None:
    print(printable(text), file=sys.stderr)


class _Trial:
    def __init__(self, spec: AgentSpec, paths: Paths) -> None:
        self._spec = spec
        self._paths = paths
        self._secrets = Secrets()
        self._switches = LocalSwitches(paths)
        self._result: dict[str, Any] = {"reply": None, "error": None, "cost_usd": 0.0, "denied": []}

    async def run(self, content: str) -> dict[str, Any]:
        spec, loop = self._spec, asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, signal.raise_signal, signal.SIGINT)
        # Tagged apart from the daemon's processes, so that its start does not take these for leftovers.
        processes = Processes(best_containment(f"{self._paths.data_dir}/try", use_cgroup=False))
        bench = Workbench(self._paths, processes, AwakeClock(lambda gap_s: None), self._secrets)
        output = AgentLog(self._show_output, self._secrets.redact)
        runner = Runner(spec, bench, processes.new_tree(spec.name), output, self._crashed, lambda: None)
        author = Author(str(uuid.uuid4()), operator().name, is_agent=False)
        message = Message(str(uuid.uuid4()), str(uuid.uuid4()), "main", content, author, time.time())
        grace_s = 0.0
        try:
            self._obey_switches()
            ending = runner.start(
                None, Turn(message, prompt_of(content, spec.name), message.id), self._on_report
            )
            while not (await asyncio.wait([ending], timeout=_SWITCH_POLL_S))[0]:
                self._obey_switches()
            grace_s = TERM_GRACE_S
        except OSError as error:
            raise Problem(describe_spawn_error(error)) from None
        finally:
            await runner.stop(grace_s)
        match ending.result():
            case Reply(text):
                self._result.update(
                    error=None, reply=None if is_silence(text) else self._secrets.redact(text.strip())
                )
            case Failure(reason) | Refusal(reason=reason):
                self._result["error"] = self._secrets.redact(reason)
            case _:
                self._result["error"] = self._result["error"] or "it could not start a conversation"
        return self._result

    def _obey_switches(self) -> None:
        for switch in self._switches.scan().switches(places_of(self._spec, self._paths)):
            if switch.gate > Gate.HELD:
                raise Problem(f"{self._spec.name} is {switch.describe()}; lift that first")

    def _crashed(self, reason: str, life_s: float) -> None:
        self._result["error"] = reason

    def _show_output(self, data: bytes) -> None:
        for line in data.decode(errors="replace").splitlines():
            _remark(f"log: {line.partition(' ')[2]}")

    def _on_report(self, report: Report) -> None:
        match report:
            case Progress(status, activity, tool_name):
                _remark(self._secrets.redact(f"{status}: {activity or tool_name}"))
            case Denied(tool):
                self._result["denied"].append(tool)
                _remark(f'denied: {tool}; to allow it, add "{tool}" to allow_tools')
            case Usage(cost_usd):
                self._result["cost_usd"] += cost_usd
