"""A text agent whose next process is started ahead."""

import psutil
import pytest

from tests.harness import is_alive, wait_for, write_private

NOTES_EACH_RUN = 'prompt=$(cat); echo "[$prompt]" >> runs; echo "$prompt"'


def waiting_process(host):
    """Once it has got as far as reading."""
    process = psutil.Process(wait_for(lambda: host.agent("scout")["pid"]))
    wait_for(lambda: any(each.name() == "cat" for each in process.children(recursive=True)))
    return process


def runs(host):
    return (host.workdir("scout") / "runs").read_text().split()


def test_prestarted_process_waits_for_the_next_mention(host):
    host.add_agent("scout", ["sh", "-c", 'echo "$(cat)" "$AX_MESSAGE_ID"'], prestart=True)
    host.start()
    waiting = wait_for(lambda: host.agent("scout")["pid"])
    assert host.ask("@scout hi") == "hi"  # with no id, since it started before the mention
    wait_for(lambda: host.agent("scout")["pid"] not in (None, waiting))


def test_a_death_between_a_start_and_its_prompt_is_no_empty_prompt(host):
    host.add_agent("scout", ["sh", "-c", NOTES_EACH_RUN], confine="off")
    (site := host.root / "site").mkdir()
    (site / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if 'run' in sys.orig_argv:\n"
        "    from axsupervisor.host.process import Child\n"
        "    Child.send = lambda *_: os.kill(os.getpid(), 9)\n"
    )
    host.start(PYTHONPATH=str(site)).say("@scout lost")
    host.process.wait(20)
    assert host.start().ask("@scout hi") == "hi"
    assert runs(host) == ["[hi]"]


def test_the_daemons_death_is_no_empty_prompt(host, containment):
    host.add_agent("scout", ["sh", "-c", NOTES_EACH_RUN], prestart=True)
    host.start(**containment[1])
    orphan = waiting_process(host)
    host.kill()
    host.start(**containment[1])
    assert not is_alive(orphan.pid)
    assert host.ask("@scout hi") == "hi"
    assert runs(host) == ["[hi]"]


@pytest.mark.parametrize("command", ["restart", "disable"])
def test_a_stop_is_no_empty_prompt_to_a_script_that_traps_it(host, command):
    host.add_agent("scout", ["sh", "-c", f"trap : TERM; {NOTES_EACH_RUN}"], prestart=True)
    host.start()
    waiting = waiting_process(host)
    host.cli(command, "scout", check=0)
    wait_for(lambda: not is_alive(waiting.pid))
    host.cli("enable", "scout", check=0)
    assert host.ask("@scout hi") == "hi"
    assert runs(host) == ["[hi]"]


def test_a_changed_script_or_env_file_counts_from_the_next_mention(host):
    script, env_file = host.root / "agent.sh", host.root / "agent.env"
    write_private(script, 'prompt=$(cat); echo "first $WORD"')
    write_private(env_file, "WORD=old")
    host.add_agent("scout", ["sh", str(script)], env_file=str(env_file), prestart=True)
    host.start()
    waiting_process(host)
    write_private(script, 'prompt=$(cat); echo "second $WORD"')
    assert host.ask("@scout hi") == "second old"
    waiting_process(host)
    write_private(env_file, "WORD=new")
    assert host.ask("@scout hi") == "second new"
    assert not host.events("agent_crashed")


def test_a_script_that_does_not_wait_is_told_what_prestart_needs(host):
    host.add_agent("scout", ["echo", "done"], prestart=True)
    host.start()
    assert "prestart needs it to wait" in host.wait_event("agent_crashed")["reason"]


def test_no_descriptor_is_left_behind(host):
    host.add_agent("scout", ["sh", "-c", NOTES_EACH_RUN], prestart=True)
    host.start()
    counts = []
    for _ in range(2):
        for _ in range(15):
            waiting_process(host)
            host.ask("@scout hi")
        waiting_process(host)  # a start that is under way holds many more
        counts.append(psutil.Process(host.process.pid).num_fds())
    assert counts[1] - counts[0] < 15
