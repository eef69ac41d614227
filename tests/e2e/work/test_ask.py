"""`ask` runs one turn through the daemon, and prints the answer or exits 1."""

import contextlib
import json
import signal
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from axsupervisor.api import routes
from tests.harness import SHELL, wait_for

POSTS = {"path": "/api/v1/messages", "method": "POST"}
GATED = "touch began; until [ -e go ]; do sleep 0.02; done; echo through"


@pytest.fixture
def scout(host):
    host.add_agent("scout", SHELL)
    return host


@pytest.fixture
def start_asking(scout):
    with contextlib.ExitStack() as stack:

        def start_asking(*words):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = stack.enter_context(
                subprocess.Popen([*scout.command, "ask", "scout", *words], env=scout.env, **pipes)
            )
            stack.callback(process.kill)
            return process

        yield start_asking


def wait_began(host):
    wait_for((host.workdir("scout") / "began").exists)


def test_it_prints_the_answer_posts_nothing_and_is_in_the_history(scout, ax):
    scout.agents["scout"]["allow_from"] = []
    scout.start()
    assert (
        scout.cli("ask", "scout", "sleep 2.2; echo $AX_ORIGIN $AX_AUTHOR_ID", check=0).stdout
        == "ask operator\n"
    )
    answer = json.loads(scout.cli("ask", "scout", "-", "--json", input="echo a\necho b", check=0).stdout)
    assert (answer["reply"], answer["state"], answer["error"]) == ("a\nb", "answered", None)
    assert "echo a" in scout.cli("why", answer["id"]).stdout and "sleep 2.2" in scout.cli("history").stdout
    assert (ax.messages(), ax.statuses(), scout.agent("scout")["today"]["turns"]) == ([], [], 2)


def test_each_has_a_conversation_of_its_own(scout):
    scout.start()
    chat = scout.ask("@scout echo $AX_CONVERSATION_ID")
    asked = {
        scout.cli("ask", "scout", "echo $AX_CONVERSATION_ID", "--post", "main").stdout.strip() for _ in "12"
    }
    assert len({chat, *asked}) == 3 and scout.ask("@scout echo $AX_CONVERSATION_ID") == chat


def test_a_failure_exits_1_and_silence_exits_0(scout, ax):
    failed = scout.start().cli("ask", "scout", "echo broken >&2; exit 3", "--post", "main", check=1)
    assert failed.stdout == "" and "exited with status 3: broken" in failed.stderr
    assert scout.cli("ask", "scout", "echo NO_REPLY", "--post", "main", check=0).stdout == ""
    assert (ax.messages(), ax.statuses()) == ([], [])


def test_bad_input_names_its_cause(scout):
    scout.write_config()
    assert "not running" in scout.cli("ask", "scout", "hi", check=3).stderr
    scout.start()
    assert "scout" in scout.cli("ask", "scuot", "hi", check=2).stderr
    assert "nothing to ask" in scout.cli("ask", "scout", " ", check=2).stderr
    assert "over 80000" in scout.cli("ask", "scout", "-", input="x" * 80_001, check=2).stderr
    assert "channel" in scout.cli("ask", "scout", "hi", "--post", "", check=2).stderr
    assert scout.cli("ask", "scout", "-", input="echo ok #" + "\U0001f600" * 79_990, check=0).stdout == "ok\n"


@pytest.mark.parametrize(
    ("halt", "why"), [("disable", "disabled"), ("hold", "hold"), ("backend", "aX"), ("budget", "daily_turns")]
)
def test_an_agent_that_takes_no_turns_refuses_and_keeps_nothing(scout, ax, halt, why):
    if halt == "budget":
        scout.agents["scout"]["daily_turns"] = 1
        scout.start().cli("ask", "scout", "echo first", check=0)
    elif halt == "backend":
        ax.control("scout", disabled=True)
        scout.start().wait_agent("scout", state="disabled")
    else:
        scout.start().cli(halt, "scout", check=0)
    assert why in scout.cli("ask", "scout", "touch began", check=1).stderr
    assert scout.agent("scout")["queued"] == 0 and not (scout.workdir("scout") / "began").exists()


def test_a_switch_ends_a_running_one(scout, start_asking):
    scout.start()
    asking = start_asking(GATED)
    wait_began(scout)
    scout.cli("disable", "scout", check=0)
    assert "cut short" in asking.communicate(timeout=20)[1] and asking.returncode == 1


def test_a_hold_refuses_one_that_waits_behind_a_turn(scout, start_asking):
    scout.start().say(f"@scout {GATED}")
    wait_began(scout)
    asking = start_asking("echo no")
    scout.wait_agent("scout", queued=1)
    scout.cli("hold", "scout", check=0)
    assert "hold" in asking.communicate(timeout=20)[1] and asking.returncode == 1
    (scout.workdir("scout") / "go").touch()


@pytest.mark.parametrize("mode", ["on_demand", "polling"])
def test_it_needs_no_wake_and_releases_nothing_else(scout, ax, mode):
    scout.agents["scout"] |= {"mode": mode} | ({"poll_interval": "24h"} if mode == "polling" else {})
    waiting = scout.start().say("@scout echo chat")
    scout.wait_agent("scout", queued=1)
    assert scout.cli("ask", "scout", "echo now", check=0).stdout == "now\n"
    assert (scout.agent("scout")["queued"], ax.replies(waiting)) == (1, [])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, "timeout"])
def test_giving_up_cancels_the_turn(scout, ax, start_asking, how):
    scout.start()
    asking = start_asking(GATED, "--post", "main", *(["--timeout", "2s"] if how == "timeout" else []))
    wait_began(scout)
    if how != "timeout":
        asking.send_signal(how)
    assert asking.wait(20) == (1 if how == "timeout" else 130)
    scout.wait_agent("scout", state="idle", unposted=0)
    assert ax.messages() == []


def test_a_crash_cuts_the_running_one_short_and_keeps_the_queued_one(scout, ax, start_asking):
    scout.start()
    running = start_asking(GATED, "--post", "main")
    wait_began(scout)
    queued = start_asking("echo kept")
    scout.wait_agent("scout", queued=1)
    scout.wait_stored()
    scout.kill()
    scout.start()
    assert "cut short" in running.communicate(timeout=20)[1] and running.returncode == 1
    assert (queued.communicate(timeout=20)[0], queued.returncode, ax.messages()) == ("kept\n", 0, [])


def test_post_posts_each_part_once_with_its_files(scout, ax):
    scout.start()
    ax.fault("lose_response", times=1, **POSTS)
    script = "echo > $AX_OUTBOX/a.txt; head -c 15000 /dev/zero | tr '\\0' x"
    result = scout.cli("ask", "scout", script, "--post", "#reports", check=0)
    assert (result.stdout, result.stderr) == ("x" * 15000 + "\n", "Attached: a.txt\n")
    first, last = ax.messages()
    assert {(row["channel"], row["parent_id"]) for row in (first, last)} == {("reports", None)}
    assert "mentions" not in first["metadata"] and last["metadata"]["attachments"][0]["filename"] == "a.txt"


@pytest.mark.parametrize("answer", ["Report.", "All green."])
def test_a_post_outlasts_a_crash(scout, ax, start_asking, answer):
    scout.start()
    ax.fault("delay", after=True, seconds=30, times=1, **POSTS)
    asking = start_asking(f"echo {answer}", "--post", "main")
    wait_for(ax.messages)
    scout.kill()
    scout.start()
    assert (asking.communicate(timeout=20)[0], asking.returncode, len(ax.messages())) == (f"{answer}\n", 0, 1)


def test_in_an_outage_the_answer_is_printed_and_posted_later(scout, ax):
    scout.start()
    ax.fault("status", **POSTS)
    result = scout.cli("ask", "scout", "echo Report.", "--post", "main", check=0)
    assert result.stdout == "Report.\n" and "not posted yet" in result.stderr
    ax.clear_faults()
    assert [row["content"] for row in wait_for(ax.messages)] == ["Report."]


def test_a_post_that_ax_refuses_exits_1_with_the_answer(scout, ax):
    scout.start()
    ax.fault("status", status=400, body={"detail": "No such channel"}, **POSTS)
    result = scout.cli("ask", "scout", "echo Report.", "--post", "nowhere", check=1)
    assert result.stdout == "Report.\n" and "No such channel" in result.stderr


def test_without_post_files_stay_on_the_host(scout, ax):
    result = scout.start().cli("ask", "scout", "echo 1,2 > $AX_OUTBOX/a.csv", check=0)
    assert Path(result.stderr.strip().removeprefix("File: ")).read_text() == "1,2\n"
    assert not any("upload" in each["path"] for each in ax.requests())


def test_a_request_that_is_sent_twice_runs_once(scout):
    scout.start()
    request = {"name": "scout", "id": str(uuid.uuid4()), "text": "echo ran >> runs; echo ok", "post": None}
    routes.ASK(scout.paths, request)
    routes.ANSWER(scout.paths, {"name": "scout", "id": request["id"], "wait_s": 20, "known_codes": []})
    scout.kill()
    assert routes.ASK(scout.start().paths, request)["reply"] == "ok"
    assert (scout.workdir("scout") / "runs").read_text() == "ran\n"


def test_many_callers_leave_room_for_a_switch(scout):
    scout.start().say(f"@scout {GATED}")
    wait_began(scout)

    def call():
        request = {"name": "scout", "id": str(uuid.uuid4())}
        routes.ASK(scout.paths, request | {"text": "echo no", "post": None})
        waiting.release()
        return routes.ANSWER(scout.paths, request | {"wait_s": 20, "known_codes": []})

    waiting, calls = threading.Semaphore(0), []
    with ThreadPoolExecutor(40) as pool:
        for _ in range(40):
            calls.append(pool.submit(call))
            assert waiting.acquire(timeout=20)
        scout.cli("disable", "scout", check=0)
    assert {each.result()["state"] for each in calls} == {"queued", "dropped"}
