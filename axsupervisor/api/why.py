"""What `why` tells from the store. The daemon adds what only it knows."""

import contextlib
import copy
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator

from axsupervisor.api import types
from axsupervisor.core import explanation
from axsupervisor.core.audience import describe_audience
from axsupervisor.core.config import AgentSpec
from axsupervisor.core.errors import ConfigError, Problem, UsageError
from axsupervisor.core.mention import DAEMON_ENDED, OPEN, RETRYABLE, Mention, State
from axsupervisor.core.names import fold_name, suggestion
from axsupervisor.core.secrets import Secrets, likely_secrets
from axsupervisor.core.switches import EnvSwitches, Switch
from axsupervisor.core.text import one_line, plural
from axsupervisor.host.agent_setup import resolve_setup
from axsupervisor.host.config_file import load_config
from axsupervisor.host.markers import LocalSwitches, Scan, places_of
from axsupervisor.host.paths import Paths
from axsupervisor.store.file import reading_file
from axsupervisor.store.reader import Reader

type Redact = Callable[[str], str]
_NEWEST = 5
_FRONT = 10
_START_IT = "start it with `axsupervisor run`, or as a service with `axsupervisor install`"


@contextlib.contextmanager
def reading(paths: Paths) -> Iterator[Reader | None]:
    """None if the daemon has never run here."""
    with reading_file(paths.store) as connection:
        yield Reader(connection) if connection else None


def from_disk(paths: Paths, subject: str) -> types.AgentReport | types.MentionReport:
    try:
        specs = load_config(paths).agents
    except ConfigError:
        if not _looks_like_an_id(subject):  # the store can be read without the config
            raise
        specs = {}
    redact = configured_secrets(specs.values(), paths).redact
    with reading(paths) as reader:
        if spec := specs.get(fold_name(subject)):
            return _stopped_agent(spec, paths, reader, redact)
        mentions = find_mentions(reader, subject, specs)
    standing = f"The daemon is not running; {_START_IT}."
    return mention_report(mentions, lambda mention: standing, redact, daemon_running=False)


def configured_secrets(specs: Iterable[AgentSpec], paths: Paths) -> Secrets:
    """A mention that has not run is stored as it was sent."""
    found: list[str] = []
    for spec in specs:
        try:
            found += resolve_setup(spec, paths).secrets()
        except Problem:
            found += likely_secrets(spec.env, {})
    return Secrets(found)


def scan_files(paths: Paths) -> Scan:
    local = LocalSwitches(paths)
    local.process_env = EnvSwitches()  # this shell's environment is not the daemon's
    return local.scan()


def _stopped_agent(spec: AgentSpec, paths: Paths, reader: Reader | None, redact: Redact) -> types.AgentReport:
    reasons: list[types.Reason] = [{"message": f"nothing listens on {paths.socket}", "fix": _START_IT}]
    reasons += switch_reasons(scan_files(paths).switches(places_of(spec, paths)), spec.name, paths)
    if reader and (queued := reader.count(spec.name, State.QUEUED)):
        reasons.append({"message": f"{plural(queued, 'mention')} waiting", "fix": None})
    for switch in reader.agent(spec.name).switches.on if reader else ():
        if switch.kind == "backend":
            reasons.append({"message": f"when the daemon last ran, it was {switch.describe()}", "fix": None})
    record = past(reader, spec.name, (), redact)
    # A daemon that was killed could not record the end of its turns.
    for mention in reader.newest_in(spec.name, State.RUNNING, _NEWEST) if reader else ():
        record["unanswered"].append(
            _brief(mention, redact) | {"state": "interrupted", "detail": DAEMON_ENDED}
        )
    return {
        "kind": "agent",
        "daemon_running": False,
        "name": spec.name,
        "answering": False,
        "summary": f"{spec.name} is not answering: the daemon is not running.",
        "reasons": reasons,
        "allow_from": None if spec.allow_from is None else list(spec.allow_from),
        "woken_by": describe_audience(spec, is_public=None),
        "status": None,
        **record,
    }


def switch_reasons(switches: Iterable[Switch], name: str, paths: Paths) -> list[types.Reason]:
    strictest_first = sorted(switches, key=lambda switch: -switch.gate)
    words = (explanation.switch_reason(each, name, paths.config_dir, time.time()) for each in strictest_first)
    return [{"message": message, "fix": fix} for message, fix in words]


def past(reader: Reader | None, name: str, recent: Iterable[Mention], redact: Redact) -> types.Past:
    """`recent` are searched for denials too."""
    mentions = (
        [each for state in RETRYABLE for each in reader.newest_in(name, state, _NEWEST)] if reader else []
    )
    denied_in = {
        step: each.message.id
        for each in (*mentions, *recent)
        for step in each.steps
        if step.what == "tool denied"
    }
    front = (
        [reader.mention(name, each) for each in reader.ids_in(name, State.QUEUED, _FRONT)] if reader else []
    )
    return {
        "queue": [_brief(each, redact) for each in front if each],
        "switch_changes": reader.switch_changes(name, _NEWEST, types.SwitchChange) if reader else [],
        "denials": [
            {"at": step.at, "message_id": denied_in[step], "detail": step.detail}
            for step in sorted(denied_in, key=lambda step: step.at)[-_NEWEST:]
        ],
        "unanswered": [_brief(each, redact) for each in sorted(mentions, key=lambda each: each.steps[-1].at)],
    }


def _brief(mention: Mention, redact: Redact) -> types.Unanswered:
    return {
        "message_id": mention.message.id,
        "state": mention.state.value,
        "at": mention.steps[-1].at,
        "author": one_line(mention.message.author.name, 60),
        "text": one_line(redact(mention.message.content), 60),
        "detail": mention.steps[-1].detail,
    }


def _looks_like_an_id(subject: str) -> bool:
    return re.fullmatch(r"[0-9a-f][0-9a-f-]*", subject.strip().lower()) is not None


def find_mentions(reader: Reader | None, subject: str, agents: Collection[str]) -> list[Mention]:
    try:
        if reader and subject.strip():
            return reader.mentions_of(reader.full_message_id(subject))
        raise Problem("no mention is stored yet: the daemon has never run here")
    except UsageError:
        raise
    except Problem:
        if _looks_like_an_id(subject):
            raise
    advice = suggestion(subject, list(agents)) or "; `axsupervisor status` lists the agents"
    raise UsageError(f'there is no agent or mention "{one_line(subject, 60)}"{advice}')


def mention_report(
    mentions: list[Mention], standing: Callable[[Mention], str], redact: Redact, *, daemon_running: bool
) -> types.MentionReport:
    """`standing` says what an open mention waits on."""
    # Only the start of a settled mention's text is kept.
    message = max((each.message for each in mentions), key=lambda each: len(each.content))
    author = message.author
    return {
        "kind": "mention",
        "daemon_running": daemon_running,
        "message_id": message.id,
        "author": {"id": author.id, "name": author.name, "type": "agent" if author.is_agent else "human"},
        "space_id": message.space_id,
        "channel": message.channel,
        "parent_id": message.parent_id,
        "sent_at": message.sent_at,
        "text": redact(message.content),
        "agents": [
            _handling(each, standing, is_shared=len(mentions) > 1, daemon_running=daemon_running)
            for each in mentions
        ],
    }


def _handling(
    mention: Mention, standing: Callable[[Mention], str], *, is_shared: bool, daemon_running: bool
) -> types.Handling:
    retry_words = mention.message.id + (f" --agent {mention.agent}" if is_shared else "")
    is_open, charge = mention.state in OPEN, mention.charge
    if mention.state is State.RUNNING and not daemon_running:
        mention = copy.replace(mention, state=State.INTERRUPTED)
    return {
        "name": mention.agent,
        "state": mention.state.value,
        "summary": explanation.fate(mention),
        "waiting_on": standing(mention) if is_open else None,
        "fix": None if is_open else explanation.retry_advice(mention.state, retry_words),
        "attempts": mention.attempt,
        "hops": mention.lineage.hops if mention.lineage else None,
        "cost_usd": charge.usd,
        "cost_is_estimated": charge.estimated_usd > 0,
        "input_tokens": charge.input_tokens,
        "output_tokens": charge.output_tokens,
        "refused_reply": mention.kept_reply or None,
        "history": [{"at": step.at, "what": step.what, "detail": step.detail} for step in mention.steps],
        "turns": [],  # the caller reads them, since they can be large
    }
