"""Judges a chaos run from the sandbox's records and the agents' own. It knows nothing of the daemon."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from tests.chaos.agent import answer_to
from tests.chaos.approvals import QUESTION, faults_in_approvals
from tests.chaos.files import fault_in_files, without_refusals
from tests.chaos.journal import GUEST, NOTICE_S, Journal


@dataclass
class Turn:
    message_id: str
    began: float
    ended: float | None = None  # one that was killed notes no end
    calls: list[tuple[str, float]] = field(default_factory=list)  # those that needed approval, as they ran


@dataclass
class Order:
    """A command in chat."""

    verb: str
    code: str
    author: str
    sent_at: float
    answer: str
    answered_at: float


@dataclass
class Evidence:
    messages: list[dict]
    statuses: list[dict]
    requests: list[dict]
    turns: dict[str, list[Turn]]  # by agent
    parallel: dict[str, int]
    uploads: dict[str, bytes] = field(default_factory=dict)  # those that are attached, by URL
    log: str = ""  # the daemon's, to explain a violation and never to judge


@dataclass
class Verdict:
    outcomes: Counter = field(default_factory=Counter)
    seen: Counter = field(default_factory=Counter)  # shows that the rules had something to judge
    repeats: int = 0  # turns that ran again after a restore, having left no answer in aX
    violations: list[tuple[str, str]] = field(default_factory=list)  # (kind, description)


def check(evidence):
    journal = Journal(evidence)
    verdict = Verdict()
    for name in evidence.turns:
        AgentCheck(name, evidence, journal, verdict).run()
    for request in (each for each in evidence.requests if each["status"] == 429):
        verdict.violations.append(("rate limited", f"{request['agent']} on {request['path']}"))
    return verdict


def is_notice(post):
    return any(words in post["content"] for words in ("cut short", "failed"))


class AgentCheck:
    def __init__(self, name, evidence, journal, verdict):
        self._name, self._journal, self._verdict = name, journal, verdict
        addressed = [row for row in evidence.messages if row["content"].startswith(f"@{name} ")]
        self._commands = {row["id"]: row for row in addressed if row["content"].split()[1].startswith("/")}
        self._mentions = {row["id"]: row for row in addressed if row["id"] not in self._commands}
        self._uploads = evidence.uploads
        self._parallel = evidence.parallel[name]
        self._turns = evidence.turns[name]
        self._turns_on, self._began = defaultdict(list), defaultdict(list)
        for turn in self._turns:
            self._turns_on[turn.message_id].append(turn)
            self._began[turn.message_id].append(turn.began)
        self._posts, self._under, self._questions = [], defaultdict(list), defaultdict(list)
        for row in (row for row in evidence.messages if row["agent_id"] and row["display_name"] == name):
            is_question = QUESTION.match(row["content"])
            (self._questions if is_question else self._under)[row["parent_id"]].append(row)
            if not is_question and row["parent_id"] not in self._commands:
                self._posts.append(row)
        self._orders = [self._order(row) for row in self._commands.values()]
        self._errors = {
            each["message_id"]: each["time"]
            for each in evidence.statuses
            if each["agent"] == name and each["status"] == "error"
        }

    def _order(self, command):
        verb, _, code = command["content"].partition(" /")[2].partition(" ")
        answer = next(iter(self._under[command["id"]]), {"content": "", "time": math.inf})
        return Order(verb, code, command["display_name"], command["time"], answer["content"], answer["time"])

    def _line(self, mention):
        """What it must keep its order in: its conversation, or with `parallel = 1` all mentions."""
        if self._parallel == 1:
            return None
        if mention["parent_id"] or mention["sender_type"] == "agent":
            return mention["parent_id"] or mention["id"]
        return mention["display_name"], mention["channel"]

    def run(self):
        self._check_repeats()
        self._check_policy()
        self._check_order("turns", [(turn.message_id, turn.began) for turn in self._turns])
        self._check_order("posts", [(row["parent_id"], row["time"]) for row in self._posts])
        self._check_overlap()
        self._check_commands()
        self._check_stops()
        self._check_approvals()
        outcomes = Counter()
        later = defaultdict(lambda: (math.inf, math.inf))
        for mention in reversed(self._mentions.values()):
            later_turn, later_post = later[line := self._line(mention)]
            outcomes[self._judge(mention, later_turn, later_post)] += 1
            later[line] = (
                min([later_turn, *self._began[mention["id"]][-1:]]),
                min([later_post, *(row["time"] for row in self._standing_posts(mention))]),
            )
        if outcomes["interrupted"] > len(self._journal.kills) * self._parallel:
            self._violation("false notice", "had more turns cut short than the kills can explain")
        self._verdict.outcomes += outcomes

    def _violation(self, kind, description):
        self._verdict.violations.append((kind, f"{self._name} {description}"))
        return "in violation"

    def _check_repeats(self):
        """Only a turn that a restore erased, and that left no answer in aX, may run again."""
        for message_id, times in self._began.items():
            answers = [row["time"] for row in self._under[message_id] if not is_notice(row)]
            for first, second in pairwise(times):
                restore = self._journal.restore_that_erased(first, before=second)
                if not restore:
                    self._violation("run twice", f"ran {message_id} {len(times)} times")
                elif any(answered < restore.at for answered in answers):
                    self._violation("answered again", f"ran {message_id} after a restore, despite its answer")
                else:
                    self._verdict.repeats += 1

    def _check_policy(self):
        """An agent notes a turn a little after its start, which was no sooner than the last turn's end."""
        free_at = defaultdict(float)
        for turn, mention in self._asked_turns():
            message_id, line = mention["id"], self._line(mention)
            earliest = max(free_at[line], mention["time"])
            for policy in self._journal.policies[self._name]:
                applies = policy.kind == "budget" or mention["display_name"] == GUEST
                if applies and policy.set < earliest and turn.began < policy.lifting:
                    self._violation("against policy", f"began {message_id} after its {policy.kind} was saved")
            free_at[line] = turn.ended or turn.began

    def _asked_turns(self):
        return [(turn, mention) for turn in self._turns if (mention := self._mentions.get(turn.message_id))]

    def _check_overlap(self):
        running = []
        for turn, mention in self._asked_turns():
            running = [(ended, line) for ended, line in running if ended > turn.began]
            if self._line(mention) in (line for _, line in running):
                self._violation("overlap", f"began {mention['id']} during a turn that it must follow")
            elif len(running) >= self._parallel:
                self._violation("too many at once", f"began {mention['id']} beside {len(running)} turns")
            self._verdict.seen["turns begun beside another"] += bool(running)
            running.append((turn.ended or turn.began, self._line(mention)))

    def _check_commands(self):
        for command in self._commands.values():
            about, answers = f"{command['id']} ({command['content']})", self._under[command["id"]]
            if self._is_revived(command):
                self._violation("revived", f"obeyed {about}, sent while it was disabled")
            elif len(answers) > 1:
                self._violation("posted twice", f"answered {about} {len(answers)} times")
            elif not (answers or self._is_switched(command, math.inf) or self._is_refused(command, math.inf)):
                self._violation("lost", f"never answered {about}")
            self._verdict.seen["commands answered"] += bool(answers)

    def _stops_for(self, mention):
        stops = (each for each in self._orders if each.verb == "stop")
        return [
            each
            for each in stops
            if each.author == mention["display_name"] and mention["time"] < each.sent_at
        ]

    def _check_stops(self):
        """Once a stop is confirmed, no request that it covers begins, or goes on to an answer."""
        for turn, mention in self._asked_turns():
            last_sign = (
                turn.ended if turn.ended and self._is_answered(mention["id"]) else turn.began - NOTICE_S
            )
            for stop in self._stops_for(mention):
                if stop.answered_at < last_sign and not self._journal.has_lost(stop, turn.began):
                    self._violation("not stopped", f"went on with {mention['id']} after its asker's /stop")
                    break

    def _check_approvals(self):
        for message_id in self._turns_on.keys() | self._questions.keys():
            questions, turns = self._questions[message_id], self._turns_on[message_id]
            for kind, description in faults_in_approvals(questions, turns, self._orders):
                self._violation(kind, f"{description}, for {message_id}")
            self._verdict.seen["questions"] += len(questions)
            self._verdict.seen["approved calls"] += sum(len(turn.calls) for turn in turns)

    def _is_answered(self, message_id):
        return len(self._began[message_id]) == 1 and not all(map(is_notice, self._under[message_id]))

    def _check_order(self, what, happenings):
        """`happenings` are (message id, time). A restore goes back to older mentions."""
        for stray in {message_id for message_id, _ in happenings} - self._mentions.keys():
            self._violation("unasked", f"has {what} for {stray}, which is no mention of it")
        last = {}
        for second, second_at in (each for each in happenings if each[0] in self._mentions):
            line = self._line(self._mentions[second])
            first, first_at = last.get(line, (second, second_at))
            last[line] = second, second_at
            is_back = self._mentions[second]["seq"] < self._mentions[first]["seq"]
            if is_back and not self._journal.restore_that_erased(first_at, before=second_at):
                self._violation("out of order", f"has {what} for {first} before the earlier {second}")

    def _standing_posts(self, mention):
        """Its posts, less the notices that a restore erased and that later posts then replaced."""
        posts = self._under[mention["id"]]
        return [
            row
            for row in posts
            if not (
                is_notice(row) and self._journal.restore_that_erased(row["time"], before=posts[-1]["time"])
            )
        ]

    def _judge(self, mention, later_turn, later_post):
        """`later_turn` and `later_post` are when the agent first did either for a later one in its line."""
        about = f"{mention['id']} ({mention['content']})"
        posts, ran = self._standing_posts(mention), self._began[mention["id"]]
        texts = [without_refusals(row["content"]) for row in posts]
        expected = answer_to(mention["content"].partition(" ")[2])
        if self._is_revived(mention):
            return self._violation("revived", f"acted on {about}, sent while it was disabled")
        if len(set(texts)) < len(texts):
            return self._violation("posted twice", f"repeated a post under {about}")
        if any(row["channel"] != mention["channel"] for row in posts):
            return self._violation("wrong reply", f"answered {about} in another channel")
        if fault := fault_in_files(mention, ran, posts, self._uploads, self._journal):
            return self._violation("wrong files", f"answered {about}, and {fault}")
        if ran and expected == "NO_REPLY" and not posts:
            return "silent, as asked"
        if ran and "\n".join(texts) == expected:
            return "answered"
        # A switch drops only what is still waiting, and nothing overtakes what waits. A turn that a kill
        # cut short before the agent saw it waits in the outbox, as a notice.
        is_notice_due = any(mention["time"] < kill < later_turn for kill in self._journal.kills)
        waited_until = later_post if ran or is_notice_due else later_turn
        is_switched = self._is_switched(mention, waited_until)
        told_at, notice = self._notice(mention, posts)
        if told_at and ran and expected is None and "cut short" not in notice:
            return "failed as asked, asker told"
        # The status that closes a turn which a switch killed is no notice.
        if told_at and "failed" not in notice and (posts or not is_switched):
            if any(mention["time"] < kill < told_at for kill in self._journal.kills):
                return "interrupted"
            return self._violation("false notice", f"gave up on {about} with no kill to blame")
        if texts and not (ran and expected and expected.startswith("\n".join(texts))):
            return self._violation("wrong reply", f"answered {about} with {[text[:60] for text in texts]}")
        if not texts and any(stop.sent_at < later_turn for stop in self._stops_for(mention)):
            return "stopped by its asker"
        if is_switched:
            return "dropped under a switch"
        is_erased = bool(ran and self._journal.restore_that_erased(ran[-1]))
        if is_erased and texts:
            return "answered in part, the rest lost to a restore"
        if (is_erased or not ran) and self._is_refused(mention, waited_until):
            return "refused by allow_from"
        return self._violation("lost", f"never {'answered' if ran else 'ran'} {about}")

    def _is_switched(self, mention, waited_until):
        offs = self._journal.offs[self._name]
        return any(mention["time"] < off.noticed and off.setting < waited_until for off in offs)

    def _is_revived(self, mention):
        acts = [*self._began[mention["id"]], *(row["time"] for row in self._under[mention["id"]])]
        return bool(acts) and any(
            off.set < mention["time"] < off.lifting and not self._journal.has_forgotten(off, min(acts))
            for off in self._journal.offs[self._name]
        )

    def _is_refused(self, mention, waited_until):
        return mention["display_name"] == GUEST and any(
            policy.kind == "allow_from" and mention["time"] < policy.lifted and policy.setting < waited_until
            for policy in self._journal.policies[self._name]
        )

    def _notice(self, mention, posts):
        """When the asker was told that the turn did not finish, and in what words."""
        if mention["sender_type"] == "agent":
            return (None if posts else self._errors.get(mention["id"])), ""
        if len(posts) == 1 and is_notice(posts[0]):
            return posts[0]["time"], posts[0]["content"]
        return None, ""
