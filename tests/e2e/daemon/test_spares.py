"""After a turn, the next one's process waits, already confined."""

import json
import sys

import psutil
import pytest

from tests.harness import SHELL, is_alive, wait_for, write_private


def spares(host):
    found = []
    for process in psutil.Process(host.process.pid).children(recursive=True):
        try:
            words = process.cmdline()
        except psutil.Error:
            continue
        if words[:1] == ["/bin/sh"] and "read -r _l" in words[2]:
            found.append(process.pid)
    return found


def warmed(host):
    host.start().ask("@scout echo first")
    return wait_for(lambda: spares(host), what="a spare")[0]


def test_a_spare_runs_nothing_ahead_and_gets_what_a_new_process_would(host, ax):
    ax.add_person("ann", "Ann $(touch injected) `touch injected` \\ 'é\"")
    report = "import json, os, sys; open('starts', 'a').write('x')\n"
    report += "print(json.dumps([dict(os.environ), sys.stdin.read()]))"
    host.add_agent("scout", [sys.executable, "-S", "-c", report])
    prompt = "A=b\n\nsecond line"
    cold, _ = json.loads(host.start().ask(f"@scout {prompt}", author="ann"))
    spare = wait_for(lambda: spares(host))[0]
    assert (host.workdir("scout") / "starts").read_text() == "x" and host.agent("scout")["pid"] is None
    warm, heard = json.loads(host.ask(f"@scout {prompt}", author="ann"))
    assert heard == prompt and not is_alive(spare) and not (host.workdir("scout") / "injected").exists()
    differing = {name for name in cold.keys() | warm.keys() if cold.get(name) != warm.get(name)}
    assert differing - {"PWD", "SHLVL", "_"} == {"AX_MESSAGE_ID", "AX_THREAD_ID"}


def test_a_mention_that_a_spare_cannot_take_gets_a_new_process(host, ax):
    host.add_agent("scout", SHELL)
    warmed(host)
    files = [ax.upload(name, b"x") for name in "ab"]
    assert host.ask('@scout echo "$AX_ATTACHMENTS" | wc -l', attachments=files).strip() == "2"


@pytest.mark.parametrize("how", ["switch", "idleness", "a_shorter_limit", "env_file"])
def test_a_spare_does_not_outlast(host, how):
    write_private(env_file := host.root / "scout.env", "WORD=old\n")
    host.add_agent("scout", SHELL, env_file=str(env_file), idle_timeout="2s" if how == "idleness" else "10m")
    spare = warmed(host)
    if how == "switch":
        host.cli("disable", check=0)
        assert not is_alive(spare)
    elif how == "idleness":
        wait_for(lambda: not is_alive(spare))
        assert host.agent("scout")["healthy"] and not spares(host)
    elif how == "a_shorter_limit":
        host.agents["scout"]["idle_timeout"] = "1s"
        host.write_config()
        wait_for(lambda: not is_alive(spare))
    else:
        write_private(env_file, "WORD=new\n")
        assert host.ask("@scout echo $WORD") == "new"
