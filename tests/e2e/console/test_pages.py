import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import httpx
import psutil

from tests.console import actions
from tests.harness import BIN, SHELL, is_alive, wait_for, write_private

KEY = "sk-ant-api03-Zk3vQ8mN2pLx7RtY5wBc9HdF"


def test_a_host_with_nothing_says_what_to_do(host, console):
    assert "The agents cannot be listed" in console.client.get("").text
    assert "No turn ran" in console.client.get("usage").text
    host.start()
    assert "axsupervisor add NAME" in console.client.get("").text


def test_bad_input_gets_a_page_that_names_the_cause(host, console):
    host.add_agent("scout")
    host.start()
    for page, words in {
        "agent?name=scoot": "did you mean",
        "agent": "no agent or mention",
        "turn?id=scout": "no such page",
        "confirm/approve?subject=ABCDEF": "no longer waits",
        "confirm/explode": "no such page",
    }.items():
        response = console.client.get(page)
        assert response.is_client_error and words in response.text, page
    for page in ("?page=-1&view=odd", "?page=99", "usage?days=²", f"agent?name=scout&before={'9' * 30}"):
        assert console.client.get(page).status_code == 200, page
    for action, form in (
        ("disable", {"name": ""}),
        ("disable", {"name": "../scout"}),
        ("hold", {"name": "scout", "duration": "soon"}),
        ("approve", {"subject": "ABCDEF"}),
        ("retry", {}),
        ("cancel", {}),
    ):
        response = console.act(action, **form)
        assert response.is_error and "data-live" not in response.text, form  # a POST cannot be fetched again
    assert host.agent("scout")["state"] == "idle"
    assert [each["result"][:7] for each in actions(host)] == ["failed:"] * 6


def test_switches_work_and_are_recorded_with_the_daemon_down(host, console):
    host.add_agent("scout")
    host.write_config()
    assert "will obey when it starts" in console.act("disable", name="scout", reason="too chatty").text
    console.act("hold", duration="1h")
    page = console.client.get("").text
    for words in ("The daemon is not running", "too chatty", "Enable scout", "Release everything"):
        assert words in page
    assert "Enable scout" in console.client.get("agent?name=scout").text
    assert "The daemon is not running" in console.client.get("usage").text
    console.act("release")
    host.start()
    assert "in the console" in host.wait_agent("scout", state="disabled", held_by=[])["disabled_by"][0]["by"]
    done = [(each["action"], each["agent"]) for each in actions(host)]
    assert done == [("disable", "scout"), ("hold", None), ("release", None)]


def test_a_turn_that_died_with_the_daemon_is_not_shown_as_running(host, console):
    host.add_agent("scout", SHELL)
    host.start()
    killed, waiting = host.say("@scout touch began; sleep 100"), host.say("@scout echo next")
    wait_for((host.workdir("scout") / "began").exists)
    host.wait_agent("scout", queued=1)
    host.wait_stored()
    host.kill()
    for shown in (host.cli("why", killed, check=0).stdout, console.client.get(f"turn?id={killed}").text):
        assert "was cut short" in shown and "is working" not in shown
    said = host.cli("why", "scout").stdout
    assert f"{killed}  interrupted" in said and f"Next in its queue\n  {waiting}" in said
    page = console.client.get("agent?name=scout").text
    assert "Got no answer" in page and "echo next" in page and "confirm/cancel" not in page


def test_usage_leads_to_the_history_of_an_agent_that_was_removed(host, console):
    for name in ("scout", "other"):
        host.add_agent(name)
    host.start()
    host.ask("@scout last words")
    host.cli("remove", "scout", check=0)
    wait_for(lambda: len(host.status()["agents"]) == 1)
    for stop in (host.stop, lambda: None):
        assert "agent?name=scout" in console.client.get("usage").text
        page = console.client.get("agent?name=scout").raise_for_status().text
        assert "no longer in the config" in page and "last words" in page
        stop()


def test_a_switch_that_the_console_cannot_lift_gets_no_button(host, console):
    host.add_agent("scout", markers=[str(marker := host.root / "pause")])
    marker.touch()
    host.start()
    page = console.client.get("").text
    assert f"Switched off by {marker}" in page and "Enable scout" not in page
    assert "Another switch is still on for scout" in console.act("enable", name="scout").text


def test_a_frozen_daemon_is_named_and_does_not_hold_up_a_stop(host, console):
    host.add_agent("scout")
    host.start()
    host.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(41) as pool:
        pages = [pool.submit(console.client.get, "") for _ in range(40)]
        began = time.monotonic()
        assert "Stop everything?" in console.client.get("confirm/disable").text
        pool.submit(console.act, "disable")
        wait_for(lambda: os.path.exists(host.paths.marker("disabled", None)))
        assert time.monotonic() - began < 3  # which is how long each page waits
        assert "it may be frozen" in next(as_completed(pages)).result().text
        host.process.send_signal(signal.SIGCONT)


def test_no_token_reaches_a_page_with_the_daemon_up_or_down(host, console):
    write_private(env_file := host.root / "keys" / "env", f"ANTHROPIC_API_KEY={KEY}\n")
    pat = host.add_agent("scout", SHELL, env_file=str(env_file))["pat"]
    host.start()
    ids = [host.say(f"@scout echo {pat} {KEY} | tee /dev/stderr; echo visible")]
    host.answer(ids[0])
    console.act("hold", name="scout")
    ids += [host.say(f"@scout waiting with {pat} {KEY}")]
    host.wait_agent("scout", queued=1)
    for stop in (host.stop, lambda: None):
        pages = ["", "agent?name=scout", "usage", *(f"turn?id={each}" for each in ids)]
        shown = "".join(console.client.get(page).raise_for_status().text for page in pages)
        assert "visible" in shown and "waiting with [redacted] [redacted]" in shown
        assert pat not in shown and KEY not in shown
        stop()


def test_the_demo_serves_lively_agents_and_leaves_nothing(tmp_path):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    command = [BIN / "axsupervisor", "demo", "--web"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as demo:
        try:
            link = next(line.strip() for line in demo.stdout if "?token=" in line)
            with httpx.Client(follow_redirects=True, trust_env=False) as client:
                wanted = ("asks to use execute", "budget spent", "being rewritten", "for jonas")
                wait_for(lambda: all(each in client.get(link).text for each in wanted), 60)
                assert re.search(
                    "jonas.*maya|maya.*jonas", client.get(link.split("?")[0] + "usage").text, re.S
                )
            children = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0 and children
    assert not any(is_alive(each.pid) for each in children) and not any(Path(tmp_path).iterdir())
