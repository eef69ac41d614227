"""A scratch host: the real daemon and CLI, in a home of their own, against the sandbox."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import psutil
import tomlkit

from axsupervisor.core.errors import NotRunning
from axsupervisor.host.control_client import ask
from axsupervisor.host.paths import Paths

# Another install's bin directory shows that a test fails on the release that had its fault.
BIN = Path(os.environ.get("AXSUPERVISOR_TEST_BIN") or Path(sys.executable).parent)
ECHO = ["cat"]
SHELL = ["sh"]  # runs each prompt as a script
JSONL = [sys.executable, "-S", str(Path(__file__).parent / "stubs" / "jsonl_agent.py")]
# macOS has no such command.
SETSID = f"{sys.executable} -S -c 'import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'"
_PROBE = """
import asyncio
from axsupervisor.host import accounts, containment, process
from axsupervisor.host.confine.probe import probe
async def main():
    processes = process.Processes(containment.best_containment("/", use_cgroup=False))
    return await probe(processes, accounts.operator())
print(offer.method.name if (offer := asyncio.run(main())).method else "")
"""


def wait_for(condition, timeout_s=20, what=None):
    """The first truthy value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(0.02)
    return value


@cache
def confinement_method():
    """What this machine confines agents with, or None. Without one, the tests' agents run unconfined."""
    found = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, check=True)
    return found.stdout.strip() or None


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_in(folder):
    """The live processes that work in `folder`. A confined agent numbers its own differently."""
    return [each for each in psutil.process_iter(["cwd", "name"]) if each.info["cwd"] == str(folder)]


def host_pid(folder, own_pid):
    """The host's number for the live process in `folder` that knows itself as `own_pid`."""
    for each in processes_in(folder):
        with contextlib.suppress(OSError):
            numbers = Path(f"/proc/{each.pid}/status").read_text().partition("NSpid:")[2].partition("\n")[0]
            if numbers.split()[-1:] == [str(int(own_pid))]:
                return each.pid
    assert int(own_pid) in (each.pid for each in processes_in(folder)), f"no process {own_pid} in {folder}"
    return int(own_pid)


def write_private(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text)
    draft.chmod(0o600)
    draft.replace(path)


class Host:
    """`ax` is a sandbox `Remote`. `settings` and `agents` become the config on `start` or `write_config`."""

    command = (BIN / "axsupervisor",)
    can_do_unconfined = True  # on a machine that cannot confine

    def __init__(self, ax):
        self.ax = ax
        # Not pytest's tmp_path, which can be too long for a socket.
        self.root = Path(tempfile.mkdtemp(prefix="axs", dir="/tmp")).resolve()
        self.home = self.root / ("a xs" if sys.platform == "darwin" else "axs")  # as in Application Support
        self.user_home = self.root / "user"
        self.home.mkdir()
        self.user_home.mkdir()
        self.paths = Paths(str(self.home), str(self.home))
        self.config = Path(self.paths.config_file)
        self.env = {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "HOME": str(self.user_home),
            "AXSUPERVISOR_HOME": str(self.home),
            "LANG": "C.UTF-8",
            "AXSUPERVISOR_CONFINE_WITH": os.environ.get("AXSUPERVISOR_CONFINE_WITH", ""),
        }
        self.settings = {"base_url": ax.url, "pace": False}
        self.agents = {}
        self.identities = {}
        self.log_level = "debug"
        self.process = None
        self.stderr = self.root / "stderr"

    def add_agent(self, name, command=ECHO, *, auth="pat", space_id=None, **settings):
        """`auth` is "pat", "oauth" or None. A JSONL command implies its protocol."""
        identity = self.identities[name] = self.ax.add_agent(name, space_id=space_id)
        self.agents[name] = {"protocol": "jsonl"} if command is JSONL else {}
        self.agents[name] |= ({"command": command} if command else {}) | settings
        if auth == "pat":
            self.agents[name]["agent_id"] = identity["id"]
            write_private(self.token_file(name), identity["pat"] + "\n")
        elif auth == "oauth":
            write_private(self.token_file(name), json.dumps(self.ax.oauth_tokens(name)))
        return identity

    def token_file(self, name):
        return Path(self.paths.default_token_file(name))

    def workdir(self, name):
        return Path(self.agents[name].get("workdir", self.home / "work" / name))

    def write_config(self):
        if self.can_do_unconfined and not confinement_method():
            self.settings.setdefault("defaults", {}).setdefault("confine", "off")
        write_private(self.config, tomlkit.dumps({**self.settings, "agents": self.agents}))

    def start(self, *, wait=True, write_config=True, wrapper=(), **env):
        """Returns once it answers and, with `wait`, once no agent is still connecting."""
        if write_config:
            self.write_config()
        with self.stderr.open("ab") as stderr:
            self.process = subprocess.Popen(
                [*wrapper, *self.command, "run", "--log-level", self.log_level],
                env={**self.env, **env},
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stderr=stderr,
                start_new_session=True,
            )
        wait_for(self._answers, what="the daemon to start")
        if wait:
            wait_for(lambda: all(each["state"] != "connecting" for each in self.status()["agents"]), 60)
        return self

    def _answers(self):
        assert self.process.poll() is None, self.stderr.read_text()
        with contextlib.suppress(NotRunning):
            return ask(self.paths, "alive", 30)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    def wait_stored(self):
        """Status and the log are a moment ahead of the store, and `release` returns once it is current."""
        self.cli("release", check=0)

    def kill(self):
        self.stop(signal.SIGKILL)

    def death_watch(self):
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                if "axsupervisor-watch" in child.cmdline():
                    return child
        return None

    def kill_with_its_watch(self):
        """Which leaves unconfined agents running."""
        watch = self.death_watch()
        self.process.send_signal(signal.SIGSTOP)
        watch.kill()
        self.kill()

    def cli(self, *args, check=None, input=None, cwd=None, **env):
        """`check` is the exit code to expect."""
        result = subprocess.run(
            [*self.command, *map(str, args)],
            env={**self.env, **env},
            cwd=cwd or self.root,
            input=input or "",
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert check in (None, result.returncode), result.stdout + result.stderr
        return result

    def status(self):
        return ask(self.paths, "status", 30)

    def agent(self, name):
        return next(each for each in self.status()["agents"] if each["name"] == name)

    def wait_agent(self, name, timeout_s=20, **fields):
        """The agent's status, once it has these values."""
        seen = {}

        def matches():
            seen.update(self.agent(name))
            return all(seen[key] == value for key, value in fields.items())

        wait_for(matches, timeout_s, what=_Lazy(lambda: f"{fields} in {seen}"))
        return seen

    def wait_problem(self, name, code, timeout_s=20):
        """`name` is None for a problem of the host."""

        def find():
            problems = (self.agent(name) if name else self.status())["problems"]
            return next((each for each in problems if each["code"] == code), None)

        return wait_for(find, timeout_s, what=f"problem {code}")

    def events(self, event=None, **fields):
        """What the daemon has logged, in all its runs."""
        lines = self.stderr.read_text().split("\n")[:-1]
        logged = [json.loads(line) for line in lines if line.startswith("{")]
        wanted = {**fields, **({"event": event} if event else {})}
        return [each for each in logged if all(each.get(key) == value for key, value in wanted.items())]

    def wait_event(self, event, timeout_s=20, **fields):
        return wait_for(lambda: self.events(event, **fields), timeout_s, what=f"event {event} {fields}")[0]

    def say(self, content, **options):
        """Post as a person, and return the message's id."""
        return self.ax.say(content, **options)["id"]

    def answer(self, message_id, timeout_s=20):
        return self.ax.wait_replies(message_id, timeout_s=timeout_s)[0]["content"]

    def ask(self, content, **options):
        return self.answer(self.say(content, **options))

    def close(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(signal.SIGINT)
            self.stop()
        elif self.process and self.process.returncode == -signal.SIGKILL:
            self.cli("disable")  # ends what that daemon left running
        log = self.stderr.read_text() if self.stderr.exists() else ""
        if self.log_level == "debug":
            print(log[-20_000:])
        shutil.rmtree(self.root, ignore_errors=True)
        faults = [line for line in log.splitlines() if '"internal_error"' in line or "Traceback" in line]
        assert not faults, f"the daemon hit an internal error: {faults[0]}"


class _Lazy:
    def __init__(self, describe):
        self._describe = describe

    def __str__(self):
        return self._describe()
