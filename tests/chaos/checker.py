"""Judges a chaos run from the sandbox's records and the agents' own. It knows nothing of the daemon.

The run posts what it does to the host (starts, kills, switches) in a channel of the sandbox, so those
are among the sandbox's records too.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from tests.chaos.agent import answer_to

JOURNAL = "journal"
NOTICE_S = 1.0  # of the daemon's life, for it to act on a lifted switch and store that


@dataclass
class Evidence:
    messages: list[dict]
    statuses: list[dict]
    requests: list[dict]
    turns: dict[str, list[tuple[str, float]]]  # by agent: (message id, when it began)


@dataclass
class Verdict:
    outcomes: Counter = field(default_factory=Counter)
    violations: list[tuple[str, str]] = field(default_factory=list)  # (kind, description)


@dataclass
class Off:
    """One time that an agent was disabled."""

    kind: str
    setting: float  # the switch came on between these two
    set: float = math.inf
    lifting: float = math.inf
    noticed: float = math.inf  # by when the daemon must have seen it lifted


def check(evidence):
    journal = Journal(evidence)
    verdict = Verdict()
    for name in evidence.turns:
        AgentCheck(name, evidence, journal, verdict).run()
    for request in (each for each in evidence.requests if each["status"] == 429):
        verdict.violations.append(("rate limited", f"{request['agent']} on {request['path']}"))
    return verdict


class Journal:
    def __init__(self, evidence):
        self.starts, self.kills, self.offs = [], [], defaultdict(list)
        self._requests = evidence.requests
        lifts = []
        for row in (row for row in evidence.messages if row["channel"] == JOURNAL):
            match row["content"].split():
                case ["started"]:
                    self.starts.append(row["time"])
                case ["killing"]:
                    self.kills.append(row["time"])
                case ["setting", kind, name]:
                    self.offs[name].append(Off(kind, row["time"]))
                case ["set", _, name]:
                    self.offs[name][-1].set = row["time"]
                case ["lifting", _, name]:
                    self.offs[name][-1].lifting = row["time"]
                case ["lifted", _, name]:
                    lifts.append((name, self.offs[name][-1], row["time"]))
        for name, off, lifted in lifts:
            off.noticed = self._noticed(name, off.kind, lifted)

    def _noticed(self, name, kind, lifted):
        if kind == "backend":
            chances = [
                each["time"]
                for each in self._requests
                if each["agent"] == name and each["path"].endswith("/control") and each["status"] == 200
            ]
        else:
            chances = [lifted, *self.starts]
        lives = list(zip(self.starts, [*self.kills, math.inf], strict=True))
        return min(
            (
                max(chance, start) + NOTICE_S
                for chance in chances
                if chance >= lifted
                for start, kill in lives
                if max(chance, start) + NOTICE_S < kill
            ),
            default=math.inf,
        )


class AgentCheck:
    def __init__(self, name, evidence, journal, verdict):
        self._name, self._journal, self._verdict = name, journal, verdict
        self._mentions = [row for row in evidence.messages if row["content"].startswith(f"@{name} ")]
        self._turns = evidence.turns[name]
        self._began = dict(self._turns)
        self._posts = [row for row in evidence.messages if row["agent_id"] and row["display_name"] == name]
        self._under = defaultdict(list)
        for row in self._posts:
            self._under[row["parent_id"]].append(row)
        self._errors = {
            each["message_id"]: each["time"]
            for each in evidence.statuses
            if each["agent"] == name and each["status"] == "error"
        }

    def run(self):
        for message_id, count in Counter(message_id for message_id, _ in self._turns).items():
            if count > 1:
                self._violation("run twice", f"ran {message_id} {count} times")
        self._check_order("turns", [message_id for message_id, _ in self._turns])
        self._check_order("posts", [row["parent_id"] for row in self._posts])
        outcomes = Counter()
        later_turn = later_post = math.inf
        for mention in reversed(self._mentions):
            outcomes[self._judge(mention, later_turn, later_post)] += 1
            later_turn = min(later_turn, self._began.get(mention["id"], math.inf))
            later_post = min([later_post, *(row["time"] for row in self._under[mention["id"]])])
        if outcomes["interrupted"] > len(self._journal.kills):
            self._violation("false notice", "had more turns cut short than there were kills")
        self._verdict.outcomes += outcomes

    def _violation(self, kind, description):
        self._verdict.violations.append((kind, f"{self._name} {description}"))
        return "in violation"

    def _check_order(self, what, message_ids):
        place = {row["id"]: row["seq"] for row in self._mentions}
        for stray in set(message_ids) - place.keys():
            self._violation("unasked", f"has {what} for {stray}, which is no mention of it")
        for first, second in pairwise(each for each in message_ids if each in place):
            if place[second] < place[first]:
                self._violation("out of order", f"has {what} for {first} before the earlier {second}")

    def _judge(self, mention, later_turn, later_post):
        """`later_turn` and `later_post` are when the agent first did either for a later mention."""
        about = f"{mention['id']} ({mention['content']})"
        posts, ran = self._under[mention["id"]], mention["id"] in self._began
        texts = [row["content"] for row in posts]
        expected = answer_to(mention["content"].partition(" ")[2])
        offs = self._journal.offs[self._name]
        if any(off.set < mention["time"] < off.lifting for off in offs) and (ran or posts):
            return self._violation("revived", f"acted on {about}, sent while it was disabled")
        if len(set(texts)) < len(texts):
            return self._violation("posted twice", f"repeated a post under {about}")
        if any(row["channel"] != mention["channel"] for row in posts):
            return self._violation("wrong reply", f"answered {about} in another channel")
        if ran and expected == "NO_REPLY" and not posts:
            return "silent, as asked"
        if ran and "\n".join(texts) == expected:
            return "answered"
        told_at, notice = self._notice(mention, posts)
        if told_at and ran and expected is None and "cut short" not in notice:
            return "failed as asked, asker told"
        if told_at and "failed" not in notice:
            if any(mention["time"] < kill < told_at for kill in self._journal.kills):
                return "interrupted"
            return self._violation("false notice", f"gave up on {about} with no kill to blame")
        if texts and not (ran and expected and expected.startswith("\n".join(texts))):
            return self._violation("wrong reply", f"answered {about} with {[text[:60] for text in texts]}")
        # A switch drops only what is still waiting, and nothing overtakes what waits. A turn that a kill
        # cut short before the agent saw it waits in the outbox, as a notice.
        is_notice_due = any(mention["time"] < kill < later_turn for kill in self._journal.kills)
        waited_until = later_post if ran or is_notice_due else later_turn
        if any(mention["time"] < off.noticed and off.setting < waited_until for off in offs):
            return "dropped under a switch"
        return self._violation("lost", f"never {'answered' if ran else 'ran'} {about}")

    def _notice(self, mention, posts):
        """When the asker was told that the turn did not finish, and in what words."""
        if mention["sender_type"] == "agent":
            return (None if posts else self._errors.get(mention["id"])), ""
        if len(posts) == 1 and any(words in posts[0]["content"] for words in ("cut short", "failed")):
            return posts[0]["time"], posts[0]["content"]
        return None, ""
