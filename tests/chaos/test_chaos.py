import sys
from pathlib import Path

import pytest

from tests.chaos import storm
from tests.chaos.checker import Evidence, Turn, check
from tests.chaos.journal import GUEST, JOURNAL


def test_short_storm_loses_and_doubles_nothing():
    evidence, troubles = storm.run(seed=1, mentions=600, agents=8, kills=5)
    verdict = check(evidence)
    assert verdict.violations == []
    assert verdict.outcomes.total() == 600
    assert verdict.outcomes["answered"] > 300 and verdict.outcomes["interrupted"]
    assert verdict.outcomes["refused by allow_from"] and troubles["restores of an old store"]
    assert troubles["files attached"] > 20
    assert verdict.outcomes["stopped by its asker"] and verdict.seen["turns begun beside another"]
    assert verdict.seen["questions"] and verdict.seen["approved calls"]


def broken(flaw):
    return [sys.executable, Path(__file__).with_name("broken.py"), flaw]


@pytest.mark.parametrize(
    ("flaw", "violation"),
    [
        ("no_catch_up", "lost"),
        ("resends_blindly", "posted twice"),
        ("loses_its_files", "wrong files"),
        ("catches_up_backwards", "out of order"),
    ],
)
def test_checker_catches_a_broken_daemon(flaw, violation):
    evidence, _ = storm.run(seed=2, mentions=130, agents=4, kills=1, wrapper=broken(flaw))
    assert violation in dict(check(evidence).violations)


def test_a_turn_that_a_kill_cuts_short_is_no_violation():
    verdict = check(storm.crash())
    assert (verdict.violations, verdict.outcomes["interrupted"]) == ([], 1)


@pytest.mark.parametrize(
    ("flaw", "violation"), [("reruns_after_a_crash", "run twice"), ("tells_no_one", "lost")]
)
def test_checker_catches_a_poor_recovery(flaw, violation):
    assert violation in dict(check(storm.crash(broken(flaw))).violations)


@pytest.mark.parametrize(
    ("flaw", "violation"),
    [
        ("forgets_conversations", "overlap"),
        ("stops_everyone", "lost"),
        ("stops_no_one", "not stopped"),
        ("asks_twice", "asked twice"),
        ("takes_anyones_approval", "unapproved"),
        ("takes_silence_for_approval", "unapproved"),
    ],
)
def test_checker_catches_a_poor_teammate(flaw, violation):
    assert violation in dict(check(storm.rehearse(broken(flaw))).violations)


def judge(*happenings, parallel=1):
    """The kinds of violation in a story, whose happenings are ten seconds apart.

    They are journal lines, "ask N" (or "guest N", "hush N" for silence, or "thread N"), "run N", "end N",
    "reply N", "notice N", and "answer N", which is a run and its reply. "question N CODE" and "call N" are
    about a tool. "/COMMAND" is one in chat, and "confirm WORDS" answers the latest. The owner speaks, unless
    a line begins with "NAME: ".
    """
    messages, turns, command = [], [], None
    for seq, line in enumerate(("started", *happenings)):
        author, _, text = line.rpartition(": ")
        verb, _, label = text.partition(" ")
        row = {
            "id": seq,
            "seq": seq,
            "time": seq * 10,
            "channel": "main",
            "agent_id": None,
            "parent_id": None,
        }
        row |= {"sender_type": "human", "display_name": author or (GUEST if verb == "guest" else "owner")}
        bot = {"agent_id": "1", "display_name": "bot", "parent_id": label}
        if verb in ("run", "answer"):
            turns.append(Turn(label, row["time"]))
        turn = next((each for each in reversed(turns) if each.message_id == label), None)
        match verb:
            case "ask" | "guest" | "hush" | "thread":
                row |= {"id": label, "content": f"@bot {'silent' if verb == 'hush' else 'echo'} {label}"}
                row |= {"parent_id": "root" if verb == "thread" else None}
            case "answer" | "reply" | "notice":
                row |= bot | {"content": "cut short" if verb == "notice" else f"re {label}"}
            case "question":
                label, code = label.split()
                question = f"**Approval needed.**\ndeploy {label}\n`/approve {code}`"
                row |= bot | {"content": question, "parent_id": label}
            case "confirm":
                row |= bot | {"content": label, "parent_id": command}
            case "call":
                turn.calls.append((label, row["time"]))
            case "end":
                turn.ended = row["time"]
            case _ if verb.startswith("/"):
                command, row["content"] = seq, f"@bot {text}"
        messages.append(row if "content" in row else row | {"content": text, "channel": JOURNAL})
    evidence = Evidence(messages, [], [], {"bot": turns}, {"bot": parallel})
    return [kind for kind, _ in check(evidence).violations]


def spell(kind):
    return (f"setting {kind} bot", f"set {kind} bot"), (f"lifting {kind} bot", f"lifted {kind} bot")


KILL = ("killing", "started")
BACK_UP, RESTORE = ("killing", "backed up", "started"), ("killing", "restored", "started")


def test_a_switch_excuses_only_what_it_can_have_dropped():
    on, off = spell("marker")
    assert judge("ask 1", *on, "ask 2", *off, "ask 3", "answer 3") == []
    assert judge("ask 1", "ask 2", "answer 2", *on, *off) == ["lost"]
    assert judge(*on, *off, "ask 1") == ["lost"]
    assert judge(*on, "ask 1", *off, "answer 1") == ["revived"]


def test_allow_from_stops_the_guest_from_the_save_on_and_excuses_no_one_else():
    on, off = spell("allow_from")
    assert judge("guest 1", *on, "guest 2", "ask 3", "answer 3", *off, "guest 4", "answer 4") == []
    assert judge("guest 1", *on, "answer 1") == []  # it may have begun before the save
    assert judge(*on, "guest 1", "answer 1") == ["against policy"]
    assert judge("ask 1", "guest 2", *on, "answer 1", "answer 2") == ["against policy"]
    assert judge(*on, "ask 1", *off) == ["lost"]
    assert judge(*on, *off, "guest 1") == ["lost"]


def test_a_budget_holds_everyone_and_excuses_nothing():
    on, off = spell("budget")
    assert judge(*on, "ask 1", *off, "answer 1") == []
    assert judge(*on, "ask 1", "answer 1", *off) == ["against policy"]
    assert judge(*on, "guest 1", *off) == ["lost"]


def test_a_restore_excuses_only_what_neither_ax_nor_the_old_store_can_show():
    on, off = spell("marker")
    assert judge(*BACK_UP, "hush 1", "run 1", "ask 2", "answer 2", *RESTORE, "run 1") == []
    assert judge(*BACK_UP, "ask 1", "run 1", *KILL, "notice 1", *RESTORE, "answer 1") == []
    assert judge(*BACK_UP, *on, "ask 1", *off, *RESTORE, "answer 1") == []
    assert judge(*BACK_UP, "ask 1", "answer 1", *RESTORE, "run 1") == ["answered again"]
    assert judge("ask 1", "run 1", *BACK_UP, "reply 1", *RESTORE, "reply 1") == ["posted twice"]
    assert judge("hush 1", "run 1", *BACK_UP, *RESTORE, "run 1") == ["run twice"]
    assert judge(*BACK_UP, *RESTORE, "hush 1", "run 1", "run 1") == ["run twice"]
    assert judge(*on, "ask 1", *off, *BACK_UP, *RESTORE, "answer 1") == ["revived"]
    assert judge(*BACK_UP, "ask 1", *RESTORE) == ["lost"]


def test_order_holds_within_a_conversation_and_with_one_worker_for_all():
    swapped = ("answer 2", "answer 1")
    assert judge("ask 1", "bob: ask 2", *swapped, parallel=2) == []
    assert judge("ask 1", "thread 2", *swapped, parallel=2) == []
    assert set(judge("ask 1", "bob: ask 2", *swapped)) == {"out of order"}
    assert set(judge("ask 1", "ask 2", *swapped, parallel=2)) == {"out of order"}
    assert set(judge("thread 1", "bob: thread 2", *swapped, parallel=2)) == {"out of order"}
    assert judge("ask 1", "ask 2", "run 1", "answer 2", "reply 1", parallel=2) == ["out of order"]


def test_turns_overlap_only_across_conversations_and_up_to_parallel():
    together = ("run 1", "run 2", "end 1", "end 2", "reply 1", "reply 2")
    assert judge("ask 1", "bob: ask 2", *together, parallel=2) == []
    assert judge("ask 1", "bob: ask 2", *together) == ["overlap"]
    assert judge("thread 1", "bob: thread 2", *together, parallel=2) == ["overlap"]
    three = ("ask 1", "bob: ask 2", "thread 3", *together[:2], "answer 3", *together[2:])
    assert judge(*three, parallel=2) == ["too many at once"]


def test_a_stop_ends_its_askers_earlier_requests_and_no_others():
    stop = ("/stop", "confirm Stopped")
    assert judge("ask 1", "ask 2", "bob: ask 3", "run 1", *stop, "ask 4", "answer 3", "answer 4") == []
    assert judge("ask 1", "run 1", "end 1", *stop, "reply 1") == []  # it was done by then
    assert judge("bob: ask 1", *stop) == ["lost"]
    assert judge(*stop, "ask 1") == ["lost"]
    assert judge("ask 1", "ask 2", "answer 2", *stop) == ["lost"]
    assert judge("ask 1", *stop, "run 1") == ["not stopped"]
    assert judge("ask 1", "run 1", *stop, "end 1", "reply 1") == ["not stopped"]
    assert judge("/stop") == ["lost"]
    assert judge(*stop, "confirm Stopped") == ["posted twice"]


def test_a_call_is_asked_about_once_and_runs_once_after_an_approvers_approval():
    def turn(*happenings):
        return judge("ask 1", "run 1", *happenings, "reply 1")

    approve = ("/approve A", "confirm Approved")
    assert turn("question 1 A", *approve, "call 1") == []
    assert turn("question 1 A") == []
    assert turn("question 1 A", "question 1 A") == ["asked twice"]
    assert turn("question 1 A", "question 1 B") == ["asked twice"]
    assert turn("question 1 A", *approve, "call 1", "call 1") == ["called twice"]
    assert turn("call 1") == ["unapproved"]
    assert turn("question 1 A", "call 1", *approve) == ["unapproved"]
    assert turn("question 1 B", *approve, "call 1") == ["unapproved"]
    assert turn("question 1 A", "bob: /approve A", "confirm Approved", "call 1") == ["unapproved"]
    assert turn("question 1 A", "/deny A", "confirm Denied", *approve, "call 1") == ["unapproved"]
    before = ("ask 1", "run 1", "question 1 A", *approve, "call 1")
    assert judge(*BACK_UP, *before, *RESTORE, "run 1", "call 1", "reply 1") == ["unapproved"]
