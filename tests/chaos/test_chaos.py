import sys
from pathlib import Path

import pytest

from tests.chaos import storm
from tests.chaos.checker import JOURNAL, Evidence, check


def test_short_storm_loses_and_doubles_nothing():
    evidence, _ = storm.run(seed=1, mentions=600, agents=8, kills=6)
    verdict = check(evidence)
    assert verdict.violations == []
    assert verdict.outcomes.total() == 600
    assert verdict.outcomes["answered"] > 300 and verdict.outcomes["interrupted"]


@pytest.mark.parametrize(
    ("flaw", "violation"),
    [
        ("no_catch_up", "lost"),
        ("resends_blindly", "posted twice"),
        ("reruns_after_a_crash", "run twice"),
        ("tells_no_one", "lost"),
        ("catches_up_backwards", "out of order"),
    ],
)
def test_checker_catches_a_broken_daemon(flaw, violation):
    wrapper = [sys.executable, Path(__file__).with_name("broken.py"), flaw]
    evidence, _ = storm.run(seed=2, mentions=130, agents=4, kills=1, wrapper=wrapper)
    assert violation in dict(check(evidence).violations)


def judge(*happenings):
    """The kinds of violation in a story of journal lines, "ask N" and "answer N", ten seconds apart."""
    messages, turns = [], []
    for seq, text in enumerate(("started", *happenings)):
        verb, _, label = text.partition(" ")
        row = {"id": text, "seq": seq, "time": seq * 10, "channel": "main", "agent_id": None}
        if verb == "ask":
            row |= {"content": f"@bot echo {label}", "sender_type": "human"}
        elif verb == "answer":
            row |= {
                "content": f"re {label}",
                "agent_id": "1",
                "display_name": "bot",
                "parent_id": f"ask {label}",
            }
            turns.append((f"ask {label}", row["time"]))
        else:
            row |= {"content": text, "channel": JOURNAL}
        messages.append(row)
    return [kind for kind, _ in check(Evidence(messages, [], [], {"bot": turns})).violations]


def test_a_switch_excuses_only_what_it_can_have_dropped():
    on, off = ("setting marker bot", "set marker bot"), ("lifting marker bot", "lifted marker bot")
    assert judge("ask 1", *on, "ask 2", *off, "ask 3", "answer 3") == []
    assert judge("ask 1", "ask 2", "answer 2", *on, *off) == ["lost"]
    assert judge(*on, *off, "ask 1") == ["lost"]
    assert judge(*on, "ask 1", *off, "answer 1") == ["revived"]
