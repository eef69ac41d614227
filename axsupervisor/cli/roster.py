"""`roster`: every agent in the space, and the best way to contact each."""

import argparse
from functools import partial
from typing import Any

from axsupervisor.cli.output import print_json, print_signs, say, say_wrapped
from axsupervisor.core.errors import NotRunning
from axsupervisor.host.control_client import ask
from axsupervisor.host.paths import Paths, find_paths

_REQUESTS_S = 90.0  # what aX may take, besides the waits that --timeout sets
_HOW = {
    "send_wait": 'axctl send --to NAME "TEXT" --wait',
    "handoff": 'axctl handoff NAME "TEXT"',
    "task_only": 'axctl tasks create "TITLE" --assign NAME',
}


def run(args: argparse.Namespace) -> int:
    paths = find_paths()
    try:
        # A ping may wait one timeout for room under the rate limit, and another for its answer.
        roster = ask(paths, "roster", 2 * args.timeout + _REQUESTS_S, ping=args.ping, wait_s=args.timeout)
    except NotRunning:
        import asyncio

        roster = asyncio.run(_without_daemon(paths, args.timeout if args.ping else None))
    if args.json:
        print_json(roster)
    else:
        _print_roster(roster, pinged=args.ping)
    return int(bool(roster["problems"]))


async def _without_daemon(paths: Paths, ping_s: float | None) -> dict[str, Any]:
    from axsupervisor.ax.errors import AxError, Withheld
    from axsupervisor.ax.roster import Sender
    from axsupervisor.cli.connect import agent_clients
    from axsupervisor.core.roster import PREFERRED_CONTACT
    from axsupervisor.core.switches import Gate, strictest
    from axsupervisor.daemon.roster import Local, build_roster
    from axsupervisor.host.config_file import load_config
    from axsupervisor.host.markers import LocalSwitches, places_of

    config, switches = load_config(paths), LocalSwitches(paths)

    def is_off(name: str) -> bool:
        return strictest(switches.scan().switches(places_of(config.agents[name], paths))) > Gate.HELD

    def check_gate(name: str) -> None:
        if is_off(name):
            raise Withheld

    local, problems = [], []
    async with agent_clients(config, paths) as clients:
        for name, spec in config.agents.items():
            try:
                identity = await clients[name].identify()
            except AxError as error:
                problems.append(f"{name} is not signed in: {error}")
                continue
            status = {
                "state": "daemon_down",
                "contact_mode": spec.mode,
                "listener_status": "disconnected",
                "preferred_contact": PREFERRED_CONTACT[spec.mode],
                "supports_replies": False,
                "supports_tasks": False,
            }
            sender = Sender(clients[name], partial(check_gate, name))
            local.append(Local(spec, identity, sender, status, is_off(name)))
        return await build_roster(local, problems, ping_s, daemon_running=False)


def _print_roster(roster: dict[str, Any], *, pinged: bool) -> None:
    spaces: dict[str, list[dict[str, Any]]] = {}
    for agent in roster["agents"]:
        spaces.setdefault(agent["space_id"], []).append(agent)
    for space_id, agents in spaces.items():
        if len(spaces) > 1:
            say(f"Space {space_id}", "bold")
        # The longer word is in the note; as a column it would push the table past 80.
        shown = [{**each, "contact_mode": each["contact_mode"].partition("_or_")[0]} for each in agents]
        print_signs(shown, [_note(agent) for agent in agents])
        say()
    for contact, how in _HOW.items():
        if any(agent["preferred_contact"] == contact for agent in roster["agents"]):
            say_wrapped(f"{contact:9}  {how}", "dim", hang=11)
    results = {agent["probe"]["result"] for agent in roster["agents"] if agent["probe"]}
    if "unknown_or_not_listening" in results:
        say_wrapped("An agent that gave no answer may be polling, on demand, busy or away.", "dim")
    elif not pinged and any(agent["contact_mode"] == "unknown" for agent in roster["agents"]):
        say_wrapped("`axsupervisor roster --ping` finds out who is listening.", "dim")
    for problem in roster["problems"]:
        say_wrapped(f"error: {problem}", "red", hang=2)


def _note(agent: dict[str, Any]) -> str:
    parts = []
    if agent["local"]:
        parts.append(f"on this host, {agent['state'].replace('_', ' ')}")
    if agent["off"]:
        parts.append(agent["off"])
    elif agent["contact_mode"] == "space_agent":
        parts.append("built into aX")
    elif agent["online"] and agent["listener_status"] == "unknown":
        parts.append("present in aX")
    if probe := agent["probe"]:
        if probe["result"] == "replied":
            parts.append("replied" if probe["seconds"] is None else f"replied in {probe['seconds']:.2f}s")
        elif probe["result"] != "not_probed":
            parts.append(f"no answer: {probe['result']}")
        elif not (agent["off"] or agent["contact_mode"] == "space_agent"):
            parts.append(f"not pinged: {probe['reason']}")
    return "; ".join(parts)
