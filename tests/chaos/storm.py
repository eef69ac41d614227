"""Sends mentions through the real daemon while everything around it goes wrong.

The seed fixes the mentions and the order of the troubles. Their timing is the machine's.
"""

import contextlib
import itertools
import json
import random
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

from axsupervisor.host.control_client import ask
from axsupervisor.sandbox.server import Options, running
from tests import full_disk
from tests.chaos.answerers import answering
from tests.chaos.checker import Evidence, Turn
from tests.chaos.journal import APPROVER, GUEST, JOURNAL
from tests.harness import Host, wait_for, write_private

AGENT = [sys.executable, "-S", str(Path(__file__).with_name("agent.py"))]
PROMPTS = {"echo": 80, "files": 8, "slow": 3, "long": 3, "silent": 3, "fail": 3}
ACP_PROMPTS = PROMPTS | {"deploy": 8}
PEOPLE = ["owner", "alice", "bob"]
AUTHORS = {"owner": 30, "alice": 25, "bob": 25, "peer": 10, GUEST: 10}
KINDS = [
    {"protocol": "jsonl"},
    ACP := {"protocol": "acp", "parallel": 3, "approvers": [APPROVER], "approval_timeout": 2},
    {"protocol": "text"},
    ACP,
    {"protocol": "text", "parallel": 3},
]
MENTIONS_IN_TROUBLES = 8  # in each life, a change of policy and a stop send their own
LIVES_PER_RESTORE = 10
POST_DELAY_S = 0.2
POSTS = {"path": "/api/v1/messages", "method": "POST"}


def run(*, seed, mentions, agents, kills, paced=False, wrapper=()):
    """The evidence, and a count of the troubles caused. `wrapper` is put before the daemon's command."""
    with _storm(seed, agents, paced, wrapper) as storm:
        with answering(storm.url) as ways:
            storm.rage(mentions - agents, kills)
            storm.calm_down()
        return storm.evidence(), storm.troubles + ways


def rehearse(wrapper):
    """The evidence of a few seconds in which nothing fails, and each rule for a team has its chance."""
    with _storm(1, 2, False, wrapper) as storm:
        with answering(storm.url):
            storm.rehearse()
            storm.calm_down()
        return storm.evidence()


def crash(wrapper=()):
    """The evidence of one kill, which is sure to fall within a turn."""
    with _storm(1, 1, False, wrapper) as storm:
        storm.crash()
        storm.calm_down()
        return storm.evidence()


@contextlib.contextmanager
def _storm(seed, agents, paced, wrapper):
    options = Options(rate_limits=paced, token_ttl_s=30, seed=seed)
    with running(options) as ax, contextlib.closing(Host(ax)) as host:
        host.settings |= {"pace": paced, "defaults": {"chat_commands": True, "daily_turns": 10**6}}
        yield Storm(host, random.Random(seed), agents, wrapper)


class Storm:
    def __init__(self, host, rng, agents, wrapper):
        self._host, self._ax, self._rng, self._wrapper = host, host.ax, rng, wrapper
        self._names = [f"agent{number:02}" for number in range(agents)]
        self._switchable = self._names[: agents // 2]  # the others have no excuse for a missing answer
        self._steady = self._names[agents // 2 :]
        self.url = self._ax.url
        self._ids = {}  # of mentions, by their labels
        self._journal_space = self._ax.add_space(JOURNAL)
        self._off = {}  # by agent: the kind of switch
        self._kinds = self._shuffled_for_ever(["marker", "environment", "backend"])
        self._policy = None  # (kind, agent)
        self._disk, self._steps_until_room = None, 0
        with contextlib.suppress(full_disk.Unavailable):
            self._disk = full_disk.SizeLimit(host)  # on a small disk, the store's own slack would hide it
        self.troubles = Counter()
        spaces = [self._ax.space_id, self._ax.add_space("second")]
        for number, name in enumerate(self._names):
            kind = KINDS[number % len(KINDS)]
            auth, space_id = ("oauth", "pat")[number % 2], spaces[number % 4 == 3]
            host.add_agent(name, [*AGENT, kind["protocol"]], auth=auth, space_id=space_id, **kind)
        self._ax.add_agent("peer")
        allowed = ["owner", "agent:peer", *(self._ax.add_person(each)["id"] for each in ("alice", "bob"))]
        self._policies = {"allow_from": {"allow_from": allowed}, "budget": {"daily_turns": 0}}
        self._policy_kinds = itertools.cycle(self._policies)
        self._ax.add_person(GUEST)
        self._ax.add_person("chair")
        # A thread is one conversation, whoever asks in it.
        opening = {"author": "chair", "metadata": {"top_level_ingress": False}}
        self._threads = {each: host.say("A thread", space_id=each, **opening) for each in spaces}

    def rage(self, mentions, kills):
        troubles = [
            self._cut_streams,
            self._fail_posts,
            self._lose_responses,
            self._delay_posts,
            self._fail_reads,
            self._fail_uploads,
            self._expire_tokens,
            self._flip_switch,
            self._flip_hold,
            self._change_policy,
            self._fill_disk,
            self._stop_requests,
        ]
        steps = kills * (len(troubles) + 1)
        mentions -= MENTIONS_IN_TROUBLES * kills
        batches = iter([mentions // steps + (step < mentions % steps) for step in range(steps)])
        self._start(wait=True)  # a first start answers no history
        for life in range(kills):
            for step, trouble in enumerate(self._rng.sample(troubles, len(troubles)), 1):
                self._count_down_to_room()
                trouble()
                if step < len(troubles):
                    self._send(next(batches))
                    time.sleep(self._rng.uniform(0, 0.3))
            self._log_in_again()
            self._send(next(batches), until_mid_turn=life % 2 == 0)
            time.sleep(self._rng.uniform(0, 0.03))
            self._note("killing")
            self._host.kill()
            self.troubles["SIGKILLs"] += 1
            self.troubles["SIGKILLs on a full disk"] += self._steps_until_room > 0
            self._steps_until_room = 0
            if life % LIVES_PER_RESTORE == 1:
                self._back_up()
            elif life % LIVES_PER_RESTORE == 3:
                self._restore()
            self._send(next(batches))
            self._start(wait=False)

    def rehearse(self):
        """A hold fills the queue first, so that nothing depends on timing."""
        name = self._names[KINDS.index(ACP)]
        (hold := self._host.home / f"hold.{name}").touch()
        self._start(wait=True)
        for author, kind in (("alice", "echo"), ("bob", "deploy"), ("bob", "deploy"), ("bob", "slow")):
            self._mention(name, kind, author=author)
        self._ax.wait_replies(self._say(name, "/stop", author="alice"))
        hold.unlink()

    def crash(self):
        self._start(wait=True)
        self._mention(name := self._names[0], "stuck")
        wait_for((self._host.workdir(name) / next(iter(self._ids))).exists, 60, "the turn to be stuck")
        self._note("killing")
        self._host.kill()
        self._start(wait=True)

    def calm_down(self):
        self._ax.clear_faults()
        for name in list(self._off):
            self._lift(name)
        for hold in self._host.home.glob("hold.*"):
            hold.unlink()
        if self._policy:
            self._lift_policy()
        wait_for(self._is_quiet, 300, "the queues to empty")
        last = [self._mention(name, "echo") for name in self._names]
        for message_id in last:
            with contextlib.suppress(TimeoutError):  # the checker will say so
                self._ax.wait_replies(message_id, timeout_s=20)

    def evidence(self):
        turns = {name: self._turns(name) for name in self._names}
        self.troubles["requests hit by a fault"] = self._ax.stats().get("faults", 0)
        messages = self._ax.messages()
        files = [file for row in messages for file in (row["metadata"] or {}).get("attachments", ())]
        self.troubles["files attached"] = len(files)
        uploads = {file["url"]: self._ax.download(file) for file in files}
        parallel = {name: self._host.agents[name].get("parallel", 1) for name in self._names}
        return Evidence(
            messages,
            self._ax.statuses(),
            self._ax.requests(),
            turns,
            parallel,
            uploads,
            self._host.stderr.read_text(),
        )

    def _shuffled_for_ever(self, items):
        while True:
            yield from self._rng.sample(items, len(items))

    def _note(self, text):
        self._ax.say(text, channel=JOURNAL, space_id=self._journal_space)

    def _start(self, *, wait):
        self._host.start(wait=wait, write_config=wait, wrapper=self._wrapper)
        self._note("started")

    def _is_quiet(self):
        self._log_in_again()
        agents = self._host.status()["agents"]
        return all(each["state"] == "idle" and not each["queued"] + each["unposted"] for each in agents)

    def _turns(self, name):
        path = self._host.workdir(name) / "turns"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        turns, latest = [], {}
        for what, subject, at in map(str.split, lines):
            label = subject.partition(".")[0]
            if what == "began":
                assert label in self._ids, f"{name} began a turn at {at} that no one asked for: {subject}"
                latest[label] = Turn(self._ids[label], float(at))
                turns.append(latest[label])
            elif what == "called":
                latest[label].calls.append((subject, float(at)))
            else:
                latest[label].ended = float(at)
        return sorted(turns, key=lambda turn: turn.began)

    def _say(self, name, words, *, in_thread=False, **options):
        space_id = self._host.identities[name]["space_id"]
        thread = {"parent_id": self._threads[space_id]} if in_thread else {}
        return self._host.say(f"@{name} {words}", space_id=space_id, **thread, **options)

    def _mention(self, name, kind, **options):
        label = f"n{len(self._ids)}"
        self._ids[label] = self._say(name, f"{kind} {label}", **options)
        return self._ids[label]

    def _send(self, count, *, until_mid_turn=False):
        rng = self._rng
        for _ in range(count - until_mid_turn):
            name = rng.choice(self._names)
            prompts = ACP_PROMPTS if self._host.agents[name]["protocol"] == "acp" else PROMPTS
            [kind] = rng.choices(list(prompts), list(prompts.values()))
            [author] = rng.choices(list(AUTHORS), list(AUTHORS.values()))
            place = rng.choice([{"channel": "main"}, {"channel": "ops"}, {"in_thread": True}])
            self._mention(name, kind, author=author, **place)
        if until_mid_turn:
            self._free_disk()
            name = rng.choice([each for each in self._steady if ("budget", each) != self._policy])
            self._wait_for_turn(name, self._mention(name, "slow"), 3)

    def _wait_for_turn(self, name, message_id, at_most_s):
        deadline = time.monotonic() + at_most_s
        while (
            all(each.message_id != message_id for each in self._turns(name)) and time.monotonic() < deadline
        ):
            time.sleep(0.02)

    def _log_in_again(self):
        """A kill between aX's rotating a refresh token and the daemon's saving it loses the grant."""
        for agent in self._host.status()["agents"]:
            assert "answered_elsewhere" not in (each["code"] for each in agent["problems"]), agent
            refusals = (each["message"] for each in agent["problems"] if each["code"] == "needs_login")
            if any("HTTP 400" in message for message in refusals):
                tokens = self._ax.oauth_tokens(agent["name"])
                write_private(self._host.token_file(agent["name"]), json.dumps(tokens))
                self.troubles["logins lost to a kill"] += 1

    # The troubles

    def _cut_streams(self):
        self._ax.cut_streams()
        self.troubles["stream cuts"] += 1

    def _fail_posts(self):
        self._ax.fault(self._rng.choice(["status", "reset", "html"]), times=3, probability=0.5, **POSTS)

    def _lose_responses(self):
        self._ax.fault("lose_response", times=3, probability=0.5, **POSTS)

    def _delay_posts(self):
        self._ax.fault("delay", seconds=POST_DELAY_S, after=self._rng.random() < 0.5, times=3, **POSTS)

    def _fail_reads(self):
        path = self._rng.choice(["/api/v1/messages", "/api/v1/sse"])
        self._ax.fault(self._rng.choice(["status", "reset"]), path=path, method="GET", times=1)

    def _fail_uploads(self):
        kind = self._rng.choice(["status", "reset", "lose_response", "delay"])
        self._ax.fault(kind, path="/api/v1/uploads/", seconds=POST_DELAY_S, times=3, probability=0.5)

    def _expire_tokens(self):
        self._ax.expire_tokens(self._rng.choice([None, *self._rng.sample(self._names, 3)]))
        self.troubles["token expiries"] += 1

    def _fill_disk(self):
        if self._disk:
            self._note("filling")
            self._disk.fill()
            self._steps_until_room = self._rng.randint(1, 4)
            self.troubles["full disks"] += 1

    def _count_down_to_room(self):
        if self._steps_until_room == 1:
            self._free_disk()
        self._steps_until_room = max(0, self._steps_until_room - 1)

    def _free_disk(self):
        if self._steps_until_room:
            self._steps_until_room = 0
            self._disk.free()
            self._note("freed")

    def _stop_requests(self):
        """During a turn, with more from its asker and from another in the thread, and one just after."""
        name, (asker, other) = self._rng.choice(self._names), self._rng.sample(PEOPLE, 2)
        running = self._mention(name, "slow", author=asker, in_thread=True)
        self._mention(name, "slow", author=other)
        self._mention(name, "echo", author=other, in_thread=True)
        self._mention(name, "echo", author=asker, in_thread=True)
        self._wait_for_turn(name, running, 0.3)
        self._say(name, "/stop", author=asker)
        self._mention(name, "echo", author=asker, in_thread=True)
        self.troubles["stops"] += 1

    def _store_files(self):
        return list(Path(self._host.paths.state_dir).glob("store.db*"))

    def _back_up(self):
        backup = self._host.root / "backup"
        shutil.rmtree(backup, ignore_errors=True)
        backup.mkdir()
        for path in self._store_files():
            shutil.copy(path, backup)
        self._note("backed up")

    def _restore(self):
        for path in self._store_files():
            path.unlink()
        for path in (self._host.root / "backup").iterdir():
            shutil.copy(path, self._host.paths.state_dir)
        time.sleep(POST_DELAY_S)  # for the last daemon's posts to land
        self._note("restored")
        self.troubles["restores of an old store"] += 1

    def _change_policy(self):
        """Save it during a turn, with one mention from the guest queued and another just after."""
        if self._policy:
            self._lift_policy()
        kind, name = self._policy = next(self._policy_kinds), self._rng.choice(self._names)
        running = self._mention(name, "slow")
        self._mention(name, "echo", author=GUEST)
        self._wait_for_turn(name, running, 0.5)
        self._note(f"setting {kind} {name}")
        self._host.agents[name] |= self._policies[kind]
        self._host.write_config()
        self._note(f"set {kind} {name}")
        self._mention(name, "echo", author=GUEST)
        self.troubles["changes of policy"] += 1

    def _lift_policy(self):
        (kind, name), self._policy = self._policy, None
        self._note(f"lifting {kind} {name}")
        for key in self._policies[kind]:
            del self._host.agents[name][key]
        self._host.write_config()
        self._note(f"lifted {kind} {name}")

    def _flip_hold(self):
        holds = list(self._host.home.glob("hold.*"))
        name = self._rng.choice(self._switchable)
        holds[0].unlink() if holds else (self._host.home / f"hold.{name}").touch()
        self.troubles["switch flips"] += 1

    def _flip_switch(self):
        name, kind = self._rng.choice(self._switchable), next(self._kinds)
        if self._off:
            self._lift(next(iter(self._off)))
        else:
            self._note(f"setting {kind} {name}")
            self._turn_switch(name, kind, on=True)
            self._note(f"set {kind} {name}")
            self._off[name] = kind

    def _lift(self, name):
        # A switch that comes and goes unseen cannot be known, so it stays until the daemon has stored it.
        def is_stored():
            self._log_in_again()
            return ask(self._host.paths, "settle", 30, name=name, since=0)[0]["disabled_by"]

        wait_for(is_stored, 60, f"{name} to be disabled")
        kind = self._off.pop(name)
        self._note(f"lifting {kind} {name}")
        self._turn_switch(name, kind, on=False)
        self._note(f"lifted {kind} {name}")

    def _turn_switch(self, name, kind, *, on):
        self.troubles["switch flips"] += 1
        if kind == "backend":
            self._ax.control(name, disabled=on)
        elif kind == "environment":
            write_private(self._host.paths.env_file, f"AXSUPERVISOR_DISABLED_AGENTS={name if on else ''}\n")
        else:
            marker = self._host.home / f"disabled.{name}"
            marker.touch() if on else marker.unlink()
