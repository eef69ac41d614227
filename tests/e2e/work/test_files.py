"""What an agent leaves in its outbox is attached to its reply, once."""

import contextlib
import json
import os
import shutil
import sqlite3
import time
from pathlib import Path

import pytest

from tests.harness import JSONL, SHELL, confinement_method, wait_for

UPLOADS = {"path": "/api/v1/uploads/", "method": "POST"}
POSTS = {"path": "/api/v1/messages", "method": "POST"}
CHART = "printf PNG > chart.png; echo Here it is."


@pytest.fixture
def scout(host):
    host.add_agent("scout", SHELL)
    return host


def send(host, script, **options):
    return host.say(f'@scout cd "$AX_OUTBOX"; {script}', **options)


def reply_to(host, asked):
    wait_for(lambda: host.events("mention_answered", message_id=asked), 60)
    (reply,) = host.ax.replies(asked)
    return reply


def files_of(host, row):
    return {each["filename"]: host.ax.download(each) for each in row["metadata"].get("attachments", ())}


def uploads(ax):
    return [each for each in ax.requests() if each["path"] == UPLOADS["path"]]


def recorded_errors(host, asked):
    [turn] = json.loads(host.cli("why", asked, "--json").stdout)["agents"][0]["turns"]
    return {each["name"]: each["error"] for each in turn["files"]}


def copies(host):
    return [
        path
        for folder in ("state/uploads", "outboxes")
        for path in (host.home / folder).rglob("*")
        if path.is_file()
    ]


def test_files_are_attached_and_the_next_turn_starts_with_none(scout, ax):
    script = r"printf '\211PNG\0' > chart.png; echo +fix > 'my fix.patch'; : > empty; echo Here."
    reply = reply_to(scout, send(scout.start(), script))
    assert reply["content"] == "Here."
    assert files_of(scout, reply) == {"chart.png": b"\x89PNG\0", "empty": b"", "my fix.patch": b"+fix\n"}
    chart, _, patch = reply["metadata"]["attachments"]
    assert (chart["content_type"], chart["size_bytes"], patch["content_type"]) == (
        "image/png",
        5,
        "text/plain",
    )
    again = reply_to(scout, send(scout, "echo found $(ls -A)"))
    assert (again["content"], files_of(scout, again), len(uploads(ax))) == ("found", {}, 3)
    wait_for(lambda: not copies(scout))
    assert "chart.png" in scout.cli("why", reply["parent_id"]).stdout


def test_a_resident_agent_is_given_its_outbox_in_each_mention(host):
    host.add_agent("scout", JSONL)
    write = "open(mention['outbox'] + '/' + mention['id'], 'w').close()"
    same = "mention['outbox'] == os.environ['AX_OUTBOX']"
    host.start()
    skipped = host.say(f"@scout !{write}; send('skip')")
    asked = host.say(f"@scout !{write}; send('reply', text=str({same}))")
    reply = reply_to(host, asked)
    assert (reply["content"], list(files_of(host, reply)), host.ax.replies(skipped)) == ("True", [asked], [])


def test_a_process_that_was_started_ahead_has_its_outbox(host):
    host.add_agent("scout", ["sh", "-c", 'cd "$AX_OUTBOX"; cat > said.txt; echo ok'], prestart=True)
    host.start()
    for text in ("one", "two", "three"):
        assert files_of(host, reply_to(host, host.say(f"@scout {text}"))) == {"said.txt": text.encode()}


def test_workers_keep_their_files_apart(scout):
    scout.agents["scout"] |= {"parallel": 2}
    meet = 'touch "$OLDPWD/{0}"; until [ -e "$OLDPWD/{1}" ]; do sleep 0.02; done'
    scout.start()
    asked = {
        own: send(scout, f"echo > {own}; {meet.format(own, other)}; echo ok", channel=own)
        for own, other in ("ab", "ba")
    }
    assert {own: list(files_of(scout, reply_to(scout, key))) for own, key in asked.items()} == {
        "a": ["a"],
        "b": ["b"],
    }


@pytest.mark.parametrize("confine", ["standard", "strict"])
def test_a_confined_agent_writes_to_its_own_outbox_and_sees_no_others(scout, confine):
    if confinement_method() not in ("bubblewrap", "namespaces"):
        pytest.skip("needs namespaces")
    scout.add_agent("spy", SHELL, confine=confine)
    scout.start().cli("ask", "scout", "echo private > $AX_OUTBOX/kept", check=0)
    send(scout, "echo private > draft; sleep 600")
    draft = wait_for(lambda: list(Path(scout.paths.outboxes_dir).glob("scout/*/draft")))[0]
    [kept] = Path(scout.paths.kept_files_dir).glob("*/*")
    spying = f"cat '{draft}' '{kept}' > $AX_OUTBOX/seen; echo x > '{draft.parent}/planted'; echo ok"
    assert files_of(scout, reply_to(scout, scout.say(f"@spy {spying}"))) == {"seen": b""}
    assert os.listdir(draft.parent) == ["draft"]


def test_what_is_refused_is_named_and_the_rest_goes(scout, ax):
    secret = "s3cr3t-0123456789-abcdefghij"
    scout.agents["scout"] |= {"env_file": str(scout.root / "env"), "confine": "off"}
    (scout.root / "env").write_text(f"MODEL_KEY={secret}\n")
    (scout.root / "env").chmod(0o600)
    (scout.root / "private").write_text("private")
    script = f"""
        ln -s {scout.root}/private link; ln {scout.root}/private hard; mkdir folder; mkfifo pipe
        echo x > closed; chmod 0 closed; head -c {25 * 2**20 + 1} /dev/zero > huge
        head -c {2**19 - 9} /dev/zero | tr '\\0' x > straddling; echo $MODEL_KEY >> straddling
        cp {scout.token_file("scout")} token; echo fine > good; echo x > $MODEL_KEY; echo Done."""
    reply = reply_to(scout, send(scout.start(), script))
    assert files_of(scout, reply) == {"good": b"fine\n", "[redacted]": b"x\n"}
    assert reply["content"].split("\n\n") == [
        "Done.",
        "Not sent: `closed` (the agent has no permission to read it)",
        "Not sent: `folder` (it is a folder)",
        "Not sent: `hard` (it is a hard link)",
        "Not sent: `huge` (it is over 25 MiB)",
        "Not sent: `link` (it is a link)",
        "Not sent: `pipe` (it is not a regular file)",
        "Not sent: `straddling` (it holds a secret)",
        "Not sent: `token` (it holds a secret)",
    ]
    assert len(uploads(ax)) == 2


def test_an_outbox_that_was_replaced_by_a_link_gives_nothing_and_harms_nothing(scout):
    (private := scout.root / "private").mkdir()
    (private / "key").write_text("private")
    reply = reply_to(
        scout, send(scout.start(), f'cd /; rmdir "$AX_OUTBOX"; ln -s {private} "$AX_OUTBOX"; echo ok')
    )
    assert (reply["content"], files_of(scout, reply)) == ("ok", {})
    assert list(files_of(scout, reply_to(scout, send(scout, CHART)))) == ["chart.png"]
    assert os.listdir(private) == ["key"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_file_that_its_user_can_move_but_not_read_is_not_sent(scout):
    scout.agents["scout"]["user"] = "nobody"
    scout.root.chmod(0o755)
    (shared := scout.root / "shared").mkdir()
    shared.chmod(0o777)
    (shared / "roots").write_text("private")
    (shared / "roots").chmod(0o600)
    reply = reply_to(scout, send(scout.start(), f"mv {shared}/roots .; {CHART}"))
    assert (
        list(files_of(scout, reply)) == ["chart.png"]
        and "`roots` (the agent has no permission" in reply["content"]
    )


def test_only_ten_are_sent_and_the_reply_stays_short(scout):
    reply = reply_to(
        scout, send(scout.start(), "i=100; while [ $i -lt 400 ]; do echo > $i; i=$((i+1)); done")
    )
    assert list(files_of(scout, reply)) == [str(number) for number in range(100, 110)]
    assert reply["content"].endswith("Not sent: `119` (a reply takes at most 10 files; nor were 280 more)")


def test_a_files_name_wakes_no_one_and_is_no_markup(scout, ax):
    ax.add_agent("other")
    name = "\"$(printf 'x\\140 \\100other\\n[a](b)\\033')\""
    reply = reply_to(scout, send(scout.start(), f"mkdir {name}; echo > ok{name}; echo Done."))
    assert reply["content"] == "Done.\n\nNot sent: `x_ _other _a_(b)_x1b` (it is a folder)"
    assert list(files_of(scout, reply)) == ["okx` @other [a](b)\\x1b"]
    assert "other" not in reply["metadata"]["mentions"]


def test_files_need_no_text_but_no_reply_holds_them_back(scout, ax):
    ax.add_agent("peer")
    scout.start()
    silent = send(scout, "echo > a.txt; echo NO_REPLY")
    assert reply_to(scout, send(scout, "echo > b.txt"))["content"] == "Attached: `b.txt`"
    assert not reply_to(scout, send(scout, "echo > c.txt; echo Noted.", author="peer"))["hidden"]
    assert (ax.replies(silent), len(uploads(ax))) == ([], 2)


def test_a_long_reply_has_its_files_on_its_last_part(scout, ax):
    asked = send(scout.start(), "echo > a.txt; mkdir b; head -c 19990 /dev/zero | tr '\\0' x")
    scout.wait_event("mention_answered")
    parts = ax.replies(asked)
    assert [list(files_of(scout, part)) for part in parts] == [[], [], ["a.txt"]]
    assert "".join(part["content"] for part in parts[:2]) == "x" * 19990


def test_what_ax_refuses_is_named(scout, ax):
    ax.set_visibility("public")
    ax.configure(upload_limit_mib=1)
    script = r"printf '\0' > a.bin; head -c 2000000 /dev/zero > b.png; echo +x > c.patch; echo Done."
    reply = reply_to(scout, send(scout.start(), script))
    assert list(files_of(scout, reply)) == ["c.patch"]
    assert "`a.bin` (aX does not take this type of file here)" in reply["content"]
    assert "`b.png` (aX takes no file this large)" in reply["content"]
    assert recorded_errors(scout, reply["parent_id"]) == {
        "a.bin": "aX does not take this type of file here",
        "b.png": "aX takes no file this large",
        "c.patch": None,
    }


@pytest.mark.parametrize("kind", ["status", "reset", "lose_response"])
def test_an_upload_is_tried_again(scout, ax, kind):
    ax.fault(kind, times=3, **UPLOADS)
    scout.start()
    ax.expire_tokens()
    assert files_of(scout, reply_to(scout, send(scout, CHART))) == {"chart.png": b"PNG"}


@pytest.mark.parametrize(("step", "upload_count"), [(UPLOADS, 2), (POSTS, 1)], ids=["uploading", "posting"])
def test_a_crash_loses_no_file_and_repeats_no_reply(scout, ax, step, upload_count):
    ax.fault("hang", **step)
    asked = send(scout.start(), CHART)
    wait_for(lambda: any(each["fault"] for each in ax.requests()))
    scout.kill()
    ax.clear_faults()
    shutil.rmtree(scout.home / "outboxes")
    assert files_of(scout, reply_to(scout.start(), asked)) == {"chart.png": b"PNG"}
    assert len(uploads(ax)) == upload_count
    assert recorded_errors(scout, asked) == {"chart.png": None}


def test_no_file_is_uploaded_before_its_reply_is_stored(scout, ax):
    gate = "touch began; until [ -e go ]; do sleep 0.02; done"
    asked = scout.start().say(f'@scout {gate}; cd "$AX_OUTBOX"; {CHART}')
    wait_for((scout.workdir("scout") / "began").exists)
    with contextlib.closing(sqlite3.connect(scout.paths.store, isolation_level=None)) as outsider:
        outsider.execute("BEGIN IMMEDIATE")
        (scout.workdir("scout") / "go").touch()
        scout.wait_event("mention_posting")
        scout.wait_problem(None, "store_failing")
        assert uploads(ax) == []
    assert files_of(scout, reply_to(scout, asked)) == {"chart.png": b"PNG"}


def test_a_copy_that_is_lost_is_named(scout, ax):
    ax.fault("hang", **UPLOADS)
    asked = send(scout.start(), CHART)
    wait_for(lambda: uploads(ax))
    scout.kill()
    ax.clear_faults()
    shutil.rmtree(scout.paths.spool_dir)
    assert "Not sent: `chart.png` (the daemon's copy" in reply_to(scout.start(), asked)["content"]


def test_a_stuck_upload_shows_and_holds_up_only_its_own_conversation(scout, ax):
    scout.agents["scout"] |= {"parallel": 2}
    ax.fault("status", **UPLOADS)
    first = send(scout.start(), CHART)
    second = send(scout, "echo second")
    assert scout.ask("@scout echo other", channel="other") == "other"
    wait_for(lambda: "uploading a file" in json.dumps(scout.agent("scout")["problems"]))
    assert ax.replies(second) == []
    ax.clear_faults()
    assert reply_to(scout, first)["seq"] < reply_to(scout, second)["seq"]


def test_a_switch_drops_the_files_with_the_reply(scout, ax):
    ax.fault("hang", **UPLOADS)
    asked = send(scout.start(), CHART)
    wait_for(lambda: uploads(ax))
    scout.cli("disable", "scout", check=0)
    ax.clear_faults()
    scout.cli("enable", "scout", check=0)
    assert scout.ask("@scout echo back") == "back"
    assert (ax.replies(asked), len(uploads(ax))) == ([], 1)
    assert "not sent: aX has not confirmed its upload" in scout.cli("why", asked).stdout
    wait_for(lambda: not copies(scout))


def test_a_switch_stops_an_upload_that_is_under_way(scout, ax):
    ax.fault("delay", seconds=1.5, **UPLOADS)
    send(scout.start(), f"head -c {24 * 2**20} /dev/zero > large; echo Here.")
    wait_for(lambda: uploads(ax))
    (scout.home / "disabled.scout").touch()
    scout.wait_event("mention_dropped")
    ax.clear_faults()
    time.sleep(3)  # for aX to read whatever it was sent
    assert [each["status"] == 200 for each in uploads(ax)] == [False]


@pytest.mark.parametrize("ending", ["failure", "switch", "crash"])
def test_a_turn_that_does_not_answer_leaves_nothing_for_the_next(scout, ax, ending):
    send(scout.start(), "echo > draft; " + ("exit 1" if ending == "failure" else "sleep 600"))
    if ending != "failure":
        wait_for(lambda: list(Path(scout.paths.outboxes_dir).glob("scout/*/draft")))
    if ending == "switch":
        scout.cli("disable", "scout", check=0)
        scout.cli("enable", "scout", check=0)
    elif ending == "crash":
        scout.kill()
        scout.start()
    assert reply_to(scout, send(scout, "echo found $(ls -A)"))["content"] == "found"
    assert uploads(ax) == []


def test_a_refused_reply_keeps_its_files_for_retry(scout, ax):
    ax.fault("status", status=400, times=1, **POSTS)
    asked = send(scout.start(), CHART)
    scout.wait_event("mention_undelivered")
    scout.stop()
    scout.start().cli("retry", asked, check=0)
    assert (files_of(scout, reply_to(scout, asked)), len(uploads(ax))) == ({"chart.png": b"PNG"}, 1)


def test_try_keeps_the_files_and_says_where(scout):
    scout.write_config()
    result = json.loads(scout.cli("try", "scout", f'cd "$AX_OUTBOX"; mkdir b; {CHART}', "--json").stdout)
    chart, folder = result["files"]
    assert (Path(chart["path"]).read_text(), folder["error"]) == ("PNG", "it is a folder")
    assert os.listdir(f"{scout.paths.outboxes_dir}/scout") == []
