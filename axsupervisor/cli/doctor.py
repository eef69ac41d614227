"""`doctor`: finds what is wrong as the service meets it, and says how to fix each thing.

A running daemon tries the commands and logins itself. With the daemon down, this module is run as a
program in its place: with the service's interpreter, user and environment, under the instance lock.
Model agents' programs are always asked that way, so that the daemon starts nothing but turns.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
lazy import asyncio
lazy from concurrent.futures import ThreadPoolExecutor

from axsupervisor.api import routes
from axsupervisor.cli.output import print_json, say
from axsupervisor.core.config import MODEL_PROTOCOLS, Config
from axsupervisor.core.errors import ConfigError, NotRunning, Problem
from axsupervisor.core.secrets import Secrets, likely_secrets
from axsupervisor.core.text import one_line, plural
from axsupervisor.host.accounts import Account, find_account, operator
from axsupervisor.host.config_file import load_config
from axsupervisor.host.offline_check import Finding, failure
from axsupervisor.host.paths import Paths, find_paths
from axsupervisor.service import diagnosis, mac_limits
from axsupervisor.service.definition import Manager, Service
from axsupervisor.service.managers import manager_for
from axsupervisor.service.plan import paths_of
from axsupervisor.service.rivals import find_rivals
lazy from axsupervisor.host.confine.confiner import Confiner, passing_processes
lazy from axsupervisor.relay.clients import agent_clients, open_http
lazy from axsupervisor.service.checkup import examine
lazy from axsupervisor.service.model_programs import examine_program

_CHECKUP_S = 90
_PROGRAMS_AT_ONCE = 3  # each takes some hundred MiB
_STYLES = {"ok": None, "warning": "yellow", "error": "red"}
# What `status` calls the faults that the checkup has just looked into afresh.
_COVERED_BY = {"needs_login": "login", "cannot_sign_in": "login", "cannot_start": "command"}
_COVERED_BY |= {"config_invalid": "config", "limits_ignored": "limits"}


def run(args: argparse.Namespace) -> int:
    findings = _distinct(_examine(find_paths()))
    errors, warnings = ([each for each in findings if each.severity == kind] for kind in ("error", "warning"))
    if args.json:
        print_json({"ok": not errors, "findings": [each._asdict() for each in findings]})
    else:
        for each in findings:
            say(
                f"{each.severity:7}  {each.agent + ': ' if each.agent else ''}{each.message}",
                _STYLES[each.severity],
            )
            if each.fix:
                say(f"         fix: {each.fix}")
        say(f"\n{plural(len(errors), 'error')}, {plural(len(warnings), 'warning')}.")
    return ConfigError.exit_code if any(each.code == "config" for each in errors) else int(bool(errors))


def _distinct(findings: list[Finding]) -> list[Finding]:
    """The host's first, then each agent's, with each fault once."""
    faults = {(each.agent, each.code) for each in findings if each.severity != "ok"}
    kept = {
        (each.agent, each.message): each
        for each in findings
        if (each.agent, _COVERED_BY.get(each.code)) not in faults
    }
    return sorted(kept.values(), key=lambda each: each.agent or "")


def _examine(paths: Paths) -> list[Finding]:
    config = None
    try:
        config = load_config(paths)
        findings = [
            Finding("ok", "config", None, f"{paths.config_file}: {plural(len(config.agents), 'agent')}")
        ]
    except ConfigError as error:
        findings = [failure("config", None, error, "correct the file; `man axsupervisor.toml` describes it")]
    manager, service = _installed(paths) or (None, None)
    daemon = find_account(service.user) if service and service.user else operator()
    findings += _examine_host(config, paths, manager, service, daemon)
    # Off means off, so the program of an agent with a switch on is not started even to be asked.
    passed_over = {
        each.agent for each in findings if each.code in ("switch", "command") and each.severity != "ok"
    }
    if config and not any(each.code == "checkup" for each in findings):
        names = [name for name, spec in config.agents.items() if spec.protocol in MODEL_PROTOCOLS]
        if names := [name for name in names if name not in passed_over]:
            findings += _examine_as(service, daemon, paths, names)
    return findings


def _examine_host(
    config: Config | None, paths: Paths, manager: Manager | None, service: Service | None, daemon: Account
) -> Iterator[Finding]:
    known = config or Config()
    yield from diagnosis.check_files(paths, daemon)
    if manager and service:
        yield from diagnosis.check_service(manager, service, known)
        yield from mac_limits.service_findings(known, paths, service.env, system=manager.system)
        if daemon.uid == 0 and config:
            yield from diagnosis.check_root(config, paths, service)
    elif damaged := list(_damaged_services()):
        yield from damaged
    else:
        message = "no service is installed, so the agents do not survive a reboot"
        yield Finding("warning", "service", None, message, "run `axsupervisor install`")
    try:
        status = routes.STATUS(paths, {})
        yield from diagnosis.check_daemon(status, known, manager)
        yield from (Finding(*each) for each in routes.CHECKUP(paths, {}, _CHECKUP_S)["findings"])
    except NotRunning:
        if manager:
            fix = f"see {manager.log_hint}, then run `{manager.install_command}` to start it"
            yield Finding("error", "daemon", None, "the service is not running", fix)
        else:
            yield Finding("warning", "daemon", None, "the daemon is not running", "run `axsupervisor run`")
        if config:
            yield from _examine_as(service, daemon, paths)
    except Problem as problem:
        yield failure("daemon", None, problem)
    yield from find_rivals(known, paths)


def _installed(paths: Paths) -> tuple[Manager, Service] | None:
    for manager in (manager_for(system=True), manager_for(system=False)):
        with contextlib.suppress(PermissionError):
            if (service := manager.installed()) and paths_of(manager, service).data_dir == paths.data_dir:
                return manager, service
    return None


def _damaged_services() -> Iterator[Finding]:
    for manager in (manager_for(system=True), manager_for(system=False)):
        with contextlib.suppress(PermissionError):
            if damage := manager.damage():
                yield Finding(
                    "error", "service", None, damage, f"correct it, or run `{manager.install_command}`"
                )


def _examine_as(
    service: Service | None, daemon: Account, paths: Paths, programs_of: Sequence[str] = ()
) -> Iterator[Finding]:
    """Stands in for the daemon or, given agents' names, asks their programs."""
    if daemon.uid != os.geteuid() != 0:
        untried = "model logins" if programs_of else "commands and logins"
        message = f"{untried} were not tried, since the daemon is {daemon.name}'s"
        yield Finding("warning", "checkup", None, message, "run `sudo axsupervisor doctor`")
        return
    python = service.program[:-2] if service and "-m" in service.program else (sys.executable, "-P")
    env = {**daemon.variables, **service.env} if service else {**os.environ, **daemon.variables}
    try:
        probe = subprocess.run(
            [*python, "-m", "axsupervisor.cli.doctor", paths.config_dir, paths.data_dir, *programs_of],
            env=env,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            **daemon.spawn_options,
        )
        trouble = probe.returncode and one_line(_masked(probe.stderr, env)[-300:])
    except OSError as error:
        trouble = str(error)
    if trouble == 0:
        yield from (Finding(*each) for each in json.loads(probe.stdout))
    else:
        message = f"axsupervisor does not run in the service's environment: {trouble}"
        yield Finding(
            "error", "checkup", None, message, "install the package again, then `axsupervisor install`"
        )


def _masked(text: str, env: dict[str, str]) -> str:
    return Secrets(likely_secrets(env, {})).redact(text)


async def _stand_in(paths: Paths) -> list[Finding]:
    try:
        config = load_config(paths)
        async with open_http(config, paths) as http, agent_clients(config, paths) as clients:
            confiner = Confiner(paths, passing_processes(paths), lambda: config)
            findings = await examine(config, paths, http, clients, confiner)
    except Problem as problem:
        return [failure("checkup", None, problem)]
    return [*findings, *diagnosis.check_switches(config, paths)]


def _ask_programs(paths: Paths, names: list[str]) -> list[Finding]:
    specs = [spec for name, spec in load_config(paths).agents.items() if name in names]
    shell = (sys.executable, "-P", "-m", "axsupervisor.cli.shell", paths.config_dir, paths.data_dir)
    with ThreadPoolExecutor(_PROGRAMS_AT_ONCE) as pool:
        answers = pool.map(lambda spec: examine_program(spec, paths, (*shell, spec.name)), specs)
        return [each for found in answers for each in found]


if __name__ == "__main__":
    where, agents = Paths(*sys.argv[1:3]), sys.argv[3:]
    print(json.dumps(_ask_programs(where, agents) if agents else asyncio.run(_stand_in(where))))
