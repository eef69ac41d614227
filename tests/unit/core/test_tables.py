"""Any sequence of events, through the tables and the decision to start a turn."""

from hypothesis import given
from hypothesis import strategies as st

from axsupervisor.core import explanation, mention, problems, schedule, worker
from axsupervisor.core.config import AgentSpec
from axsupervisor.core.errors import Problem
from axsupervisor.core.facts import AgentFacts
from axsupervisor.core.record import Pause
from axsupervisor.core.switches import Gate, Switch
from axsupervisor.core.worker import Effect
from tests.unit.properties import seeded

worker_events = st.lists(st.sampled_from(worker.Event), min_size=20, max_size=60)


@seeded
@given(worker_events)
def test_a_worker_is_never_vacant_or_relaunched_until_its_tree_was_ended(events):
    state, has_tree, is_signalled = worker.State.VACANT, False, False
    for event in events:
        before, (state, effect) = state, worker.TABLE[state, event]
        is_signalled |= effect in (Effect.TERMINATE, Effect.KILL, Effect.SWEEP)
        assert event is not worker.Event.KILL or effect is Effect.KILL
        if event is worker.Event.LAUNCHED and state is not before:
            assert not has_tree
            has_tree, is_signalled = True, False
        if event is worker.Event.TREE_GONE and is_signalled:
            has_tree = is_signalled = False
        assert state is not worker.State.VACANT or not has_tree
        assert state not in (worker.State.READY, worker.State.WORKING) or (has_tree and not is_signalled)


def test_a_kill_empties_a_worker_from_every_state():
    for state in worker.State:
        killed, _ = worker.TABLE[state, worker.Event.KILL]
        assert worker.TABLE[killed, worker.Event.TREE_GONE][0] is worker.State.VACANT


@seeded
@given(st.data())
def test_a_mention_runs_again_only_by_a_retry_or_a_put_back_and_is_answered_once(data):
    state, events = mention.State.NEW, []
    while mention.TABLE[state] and len(events) < 40:
        events.append(event := data.draw(st.sampled_from(list(mention.TABLE[state]))))
        state = mention.TABLE[state][event]
        again = events.count(mention.Event.RETRY) + events.count(mention.Event.PUT_BACK)
        assert events.count(mention.Event.START) <= 1 + again
    assert mention.Event.POSTED not in events[:-1]
    assert len(events) == 40 or state in mention.SETTLED


def test_only_the_operator_revives_a_mention_and_each_state_has_its_words():
    assert mention.TABLE.keys() == set(mention.State)
    for state in mention.RETRYABLE:
        assert list(mention.TABLE[state]) == [mention.Event.RETRY]
        assert "axsupervisor retry ID" in explanation.retry_advice(state, "ID")


def test_a_full_outbox_is_named_before_the_waits_that_pass_by_themselves():
    passing = {"is_catching_up": True, "is_placing": True}
    facts = AgentFacts(spec=AgentSpec(name="scout"), now=1000.0, unposted=schedule.MAX_UNPOSTED, **passing)
    assert schedule.why_wait(facts) is schedule.Wait.OUTBOX_FULL


def rarely(value, usual=None):
    return st.sampled_from([usual] * 11 + [value])


@st.composite
def facts(draw):
    gate = draw(st.sampled_from([Gate.OPEN] * 6 + list(Gate)))
    cause = draw(st.sampled_from(["usage_limit", "logged_out", "model_unavailable"]))
    mode = draw(st.sampled_from(["event_listener", "polling", "on_demand"]))
    flags = {
        name: draw(rarely(not usual, usual))
        for name, usual in zip(AgentFacts.__struct_fields__[2:], AgentFacts.__struct_defaults__, strict=True)
        if isinstance(usual, bool)
    }
    return AgentFacts(
        spec=AgentSpec(name="scout", mode=mode),
        now=1000.0,
        gate=gate,
        switches=(Switch("hold" if gate is Gate.HELD else "marker", gate, "/marker"),) if gate else (),
        leaving=draw(rarely("it was removed")),
        login_refusal=draw(rarely(Problem("refused", "log in"))),
        start_trouble=draw(rarely(Problem("no program", "install it"))),
        crash_loop=draw(rarely((3, "it exited"))),
        spent_budget=draw(rarely("it has spent all")),
        pause=draw(rarely(Pause(cause, "no", draw(st.sampled_from([500.0, 2000.0]))))),
        queued=draw(st.integers(1, 3)),
        unposted=draw(rarely(schedule.MAX_UNPOSTED, 0)),
        full_host=draw(rarely(8)),
        **flags,
    )


@seeded
@given(facts())
def test_no_turn_starts_under_a_switch_and_status_says_why_one_waits(facts):
    wait = schedule.why_wait(facts)
    state, why = explanation.standing(facts, is_working=False)
    is_answering, sentence = explanation.verdict(facts, None)
    assert state in explanation.STATES and sentence.startswith("scout ")
    if facts.gate is not Gate.OPEN or facts.spent_budget or facts.is_store_failing:
        assert wait and state != "idle" and not is_answering
    if facts.gate > Gate.HELD:
        assert not (schedule.may_hand_over(facts) or schedule.may_start_ahead(facts))
    if wait is None:
        assert schedule.may_hand_over(facts)
    elif state == "idle":
        assert why.startswith("Queued for pickup") and why != "Queued for pickup"
    assert all(finding.message and finding.fix for finding in problems.AGENT.find(facts))
