"""`shell`: what an agent sees, on a terminal of its own."""

import contextlib
import os
import select
import signal
import subprocess
import termios

import pytest

from tests.e2e.confine.scene import METHODS, PYTHON, WITH_NAMESPACES
from tests.harness import processes_in, wait_for

each_method = pytest.mark.parametrize("method", METHODS)


class Terminal:
    def __init__(self, scene, *words):
        self.near, self.far = os.openpty()
        termios.tcsetwinsize(self.near, (24, 91))
        self.settings = termios.tcgetattr(self.far)
        self.shown = ""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.far)
        self.process = subprocess.Popen([*scene.command, *words], env=scene.env, cwd=scene.root, **streams)

    def type(self, keys, *, until):
        def appears():
            while select.select([self.near], [], [], 0)[0]:
                self.shown += os.read(self.near, 4096).decode()
            return until in self.shown

        os.write(self.near, keys.encode())
        wait_for(appears, what=f"{until!r} after {self.shown!r}")

    def close(self):
        self.process.terminate()
        self.process.wait(20)
        os.close(self.near)
        os.close(self.far)


def prepare(scene, method, **settings):
    scene.add_agent("scout", env={"COLOUR": "green"}, **settings)
    scene.env["AXSUPERVISOR_CONFINE_WITH"] = method
    scene.write_config()
    scene.shell("scout", "true")


@each_method
def test_a_command_gets_the_agents_folder_environment_and_view(scene, method):
    prepare(scene, method)
    script = f"cat; pwd; echo $COLOUR $OWN; cat {scene.token_file('scout')}; exit 7"
    result = scene.cli("shell", "@Scout", "--", "sh", "-c", script, input="piped\n", check=7, OWN="mine")
    assert result.stdout.split() == ["piped", str(scene.workdir("scout")), "green"]
    assert "is not on the PATH" in scene.cli("shell", "scout", "--", "no-such-program", check=1).stderr
    assert "put -- before" in scene.cli("shell", "scout", "ls", check=2).stderr


@each_method
def test_status_does_not_take_a_hidden_daemon_for_a_stopped_one(scene, method):
    prepare(scene, method, pass_env=["PYTHONPATH"])
    scene.start_with(method)
    status = f"{PYTHON} -m axsupervisor status; echo $?"
    assert scene.shell("scout", status).splitlines() == [
        "axsupervisor: a confined agent cannot see the daemon; run this from a shell of your own",
        "1",
    ]
    assert "the daemon is not running" in scene.shell("scout", f"AXSUPERVISOR_HOME=own {status}")


@each_method
def test_a_person_gets_job_control_and_their_terminal_back_and_nothing_stays(scene, method):
    prepare(scene, method)
    scene.env["SHELL"] = "/bin/bash"
    with contextlib.closing(Terminal(scene, "shell", "scout")) as terminal:
        terminal.type("", until="$ ")
        assert "This shell is scout's" in terminal.shown and "no job control" not in terminal.shown
        terminal.type("stty size\n", until="24 91")
        termios.tcsetwinsize(terminal.near, (30, 72))
        terminal.process.send_signal(signal.SIGWINCH)
        terminal.type("until [ \"$(stty size)\" != '24 91' ]; do :; done; stty size\n", until="30 72")
        terminal.type("nohup sleep 120 & sh -c 'echo asleep $((6 * 7)); exec sleep 120'\n", until="asleep 42")
        terminal.type("\x03", until="^C")
        terminal.type("echo woken $?; exit 3\n", until="woken 130")
        assert terminal.process.wait(20) == 3
        assert termios.tcgetattr(terminal.far) == terminal.settings
    assert not processes_in(scene.workdir("scout"))


@pytest.mark.parametrize("method", WITH_NAMESPACES)
def test_a_refused_host_is_named_with_the_setting(scene, method):
    prepare(scene, method, confine="strict")
    fetch = "import urllib.request as r; r.urlopen('https://refused.invalid/')"
    result = scene.cli("shell", "scout", "--", "sh", "-c", f'{PYTHON} -I -c "{fetch}" 2>&-', check=1)
    assert 'add "refused.invalid" to allow_hosts' in result.stderr
