"""`disable`, `enable`, `hold` and `release`. They act on marker files, so they work with the daemon down."""

import argparse
import contextlib
import os
import pwd
import time
from typing import Any

from axsupervisor.cli.output import print_json, say
from axsupervisor.core.errors import NotRunning, Problem, UsageError
from axsupervisor.core.marker_text import read_marker, write_marker
from axsupervisor.core.names import agent_name, fold_name, suggestion
from axsupervisor.core.text import plural, span
from axsupervisor.host.control_client import ask
from axsupervisor.host.files import make_directory, read_small, write_atomically
from axsupervisor.host.paths import Paths, find_paths

_CONFIRM_S = 120.0  # past any sensible kill_grace


def disable(args: argparse.Namespace) -> int:
    return _switch_on("disabled", args)


def hold(args: argparse.Namespace) -> int:
    return _switch_on("hold", args)


def enable(args: argparse.Namespace) -> int:
    return _switch_off("disabled", args)


def release(args: argparse.Namespace) -> int:
    return _switch_off("hold", args)


def _name(written: str | None) -> str | None:
    try:
        return None if written is None else agent_name(written)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _switch_on(kind: str, args: argparse.Namespace) -> int:
    paths, name, began = find_paths(), _name(args.name), time.time()
    path = paths.marker(kind, name)
    was_there = os.path.lexists(path)
    wanted_until = began + args.duration if args.duration else None
    until = _set_marker(path, args.reason, wanted_until)
    try:
        agents = _confirm(paths, name, began)
    except UsageError:
        if was_there or _may_be_configured(paths, name):
            raise Problem(
                f"{path} is set, but the daemon has not loaded {name}; see `axsupervisor status`"
            ) from None
        os.unlink(path)
        raise
    except Problem as problem:
        raise Problem(f"{path} is set, but {problem}") from None
    if args.json:
        print_json({"marker": path, "confirmed": agents is not None, "agents": agents or []})
    elif agents is None:
        say(f"Set {path}. The daemon is not running; it will obey this when it starts.")
    else:
        for agent in agents:
            say(_describe_stop(agent) if kind == "disabled" else _describe_hold(agent))
        undo = " ".join(filter(None, ("enable" if kind == "disabled" else "release", name)))
        if until != wanted_until:
            say(f"{path} keeps its own end: it was there already, or cannot hold one.")
        say(
            f"It lifts itself in {span(round(until - began))}."
            if until
            else f"Undo with `axsupervisor {undo}`."
        )
    if kind == "hold":
        return 0
    if agents is None:
        _end_leftovers(paths, quiet=args.json)
    return int(any(agent["state"] != "disabled" for agent in agents or ()))


def _switch_off(kind: str, args: argparse.Namespace) -> int:
    paths, name = find_paths(), _name(args.name)
    wanted = os.path.basename(paths.marker(kind, name))
    entries = os.listdir(paths.config_dir) if os.path.isdir(paths.config_dir) else []
    removed = [
        f"{paths.config_dir}/{entry}" for entry in entries if fold_name(entry).replace("@", "") == wanted
    ]
    for path in removed:
        is_directory = os.path.isdir(path) and not os.path.islink(path)
        if is_directory and os.listdir(path):
            raise Problem(f"the marker {path} is a directory with files in it; move or delete it yourself")
        (os.rmdir if is_directory else os.unlink)(path)
    try:
        agents = _confirm(paths, name, time.time())
    except UsageError:
        if not removed:
            raise
        agents = []
    key = "disabled_by" if kind == "disabled" else "held_by"
    still_on = [agent for agent in agents or () if agent[key]]
    if args.json:
        print_json({"removed": removed, "confirmed": agents is not None, "agents": agents or []})
    else:
        say(f"Removed {', '.join(removed)}." if removed else f"There was no {paths.marker(kind, name)}.")
        for agent in agents or ():
            say(f"{agent['name']} is {'still ' if agent[key] else ''}{describe_state(agent)}")
        if agents is None:
            say("The daemon is not running.")
    # Lifting the marker for all leaves each agent's own in place, and that is no failure.
    return int(bool(still_on) and (name is not None or not removed))


def describe_state(agent: dict[str, Any]) -> str:
    state: str = agent["state"].replace("_", " ")
    return f"{state}: {agent['why']}" if agent["why"] else f"{state}."


def _invoker() -> str:
    with contextlib.suppress(KeyError):
        return (os.geteuid() == 0 and os.environ.get("SUDO_USER")) or pwd.getpwuid(os.geteuid()).pw_name
    return f"uid {os.geteuid()}"


def _set_marker(path: str, reason: str | None, until: float | None) -> float | None:
    """Returns when it lifts: never sooner than a marker that was there already."""
    make_directory(os.path.dirname(path), 0o755)
    try:
        if os.path.islink(path):  # its target is not ours to write
            return None
        if os.path.exists(path):
            old_reason, old_until, _ = read_marker(read_small(path)[0].decode("utf-8-sig", "replace"))
            if old_until is None or old_until > time.time():
                reason, until = reason or old_reason, until and old_until and max(until, old_until)
        write_atomically(path, write_marker(reason or "", until, _invoker()).encode(errors="replace"), 0o644)
    except OSError:
        # On a full disk there may be room for a name still, and the name is the switch.
        if not os.path.lexists(path):
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o644))
        return None
    return until


def _confirm(paths: Paths, name: str | None, since: float) -> list[dict[str, Any]] | None:
    """The agents as the daemon now sees them, or None if it is not running."""
    try:
        ask(paths, "alive")  # a frozen daemon shows here, without the long wait below
        agents: list[dict[str, Any]] = ask(paths, "settle", _CONFIRM_S, name=name, since=since)
    except NotRunning:
        _check_configured(paths, name)
        return None
    return agents


def _check_configured(paths: Paths, name: str | None) -> None:
    from axsupervisor.host.config_file import load_config

    try:
        names = list(load_config(paths).agents)
    except Problem:  # a broken config must not stand in the way of a switch
        return
    if name and name not in names:
        raise UsageError(f'there is no agent "{name}" in {paths.config_file}{suggestion(name, names)}')


def _may_be_configured(paths: Paths, name: str | None) -> bool:
    try:
        _check_configured(paths, name)
    except UsageError:
        return False
    return True


def _end_leftovers(paths: Paths, *, quiet: bool) -> None:
    """A daemon that was killed outright leaves its agents running, and off must mean off."""
    from axsupervisor.host.containment import best_containment
    from axsupervisor.host.instance import instance_lock
    from axsupervisor.host.process import end_leftovers

    if os.path.exists(paths.lock):
        with contextlib.suppress(Problem), instance_lock(paths):
            ended, _ = end_leftovers(best_containment(paths.data_dir, use_cgroup=False))
            if ended and not quiet:
                say(f"Ended {plural(ended, 'process')} that the last daemon left running.")


def _describe_stop(agent: dict[str, Any]) -> str:
    if agent["state"] != "disabled":
        trouble = (
            "; ".join(f"{each['message']}; {each['fix']}" for each in agent["problems"]) or agent["state"]
        )
        return f"{agent['name']} has not stopped: {trouble}"
    ended = agent["ended"] or {"processes": 0, "dropped": 0, "turn": None}
    turn = f" (the turn on {ended['turn']})" if ended["turn"] else ""
    return (
        f"{agent['name']} is disabled, and nothing of it runs: "
        f"ended {plural(ended['processes'], 'process')}{turn}, dropped {plural(ended['dropped'], 'mention')}."
    )


def _describe_hold(agent: dict[str, Any]) -> str:
    if agent["disabled_by"]:
        return f"{agent['name']} is held, and also {describe_state(agent)}"
    finishing = "its running turn finishes, and " if agent["turn"] else ""
    return f"{agent['name']} is held: {finishing}its mentions wait ({agent['queued']} so far)."
