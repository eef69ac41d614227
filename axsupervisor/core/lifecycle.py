"""An agent's state machine: (state, event) to (next state, effects).

Invariants:
- RUN happens only while the gate is open, and only after PREPARE with no KILL between.
- POST and SPAWN happen only while the gate is open or held.
- After KILL nothing starts until TREE_GONE.
"""

from enum import Enum, auto
from typing import NamedTuple

from axsupervisor.core.switches import Gate


class Phase(Enum):
    IDLE = auto()
    PREPARING = auto()  # a mention is claimed, but the agent has not seen it
    WORKING = auto()
    STOPPING = auto()  # its processes have been signalled, and some may remain


class State(NamedTuple):
    gate: Gate = Gate.OPEN
    phase: Phase = Phase.IDLE


class Event(Enum):
    MENTION = auto()
    SLOT_FREE = auto()
    PREPARED = auto()
    TURN_ENDED = auto()
    POST_DUE = auto()
    PROCESS_DUE = auto()  # a long-lived or prestarted process is wanted
    STOP = auto()  # restart, reload or shutdown
    TREE_GONE = auto()


class Effect(Enum):
    ENQUEUE = auto()
    PREPARE = auto()
    RUN = auto()
    POST = auto()
    SPAWN = auto()
    KILL = auto()
    UNCLAIM = auto()  # the claimed mention goes back to the head of the queue
    INTERRUPT = auto()  # the running turn is recorded as cut short
    DROP_ALL = auto()


Transition = tuple[State, tuple[Effect, ...]]
_ON_KILL = {Phase.PREPARING: (Effect.UNCLAIM,), Phase.WORKING: (Effect.INTERRUPT,)}


def set_gate(state: State, gate: Gate) -> Transition:
    if gate is state.gate or gate <= Gate.HELD:
        return State(gate, state.phase), ()
    losses = (Effect.DROP_ALL,) if gate is Gate.DISABLED else _ON_KILL.get(state.phase, ())
    return State(gate, Phase.STOPPING), (Effect.KILL, *losses)


def step(state: State, event: Event) -> Transition:
    gate, phase = state
    match event, phase:
        case Event.MENTION, _ if gate < Gate.DISABLED:
            return state, (Effect.ENQUEUE,)
        case Event.SLOT_FREE, Phase.IDLE if gate is Gate.OPEN:
            return State(gate, Phase.PREPARING), (Effect.PREPARE,)
        case Event.PREPARED, Phase.PREPARING if gate is Gate.OPEN:
            return State(gate, Phase.WORKING), (Effect.RUN,)
        case Event.PREPARED, Phase.PREPARING:
            return State(gate, Phase.IDLE), (Effect.UNCLAIM,)
        case (Event.TURN_ENDED, Phase.PREPARING | Phase.WORKING) | (Event.TREE_GONE, Phase.STOPPING):
            return State(gate, Phase.IDLE), ()
        case Event.POST_DUE, _ if gate <= Gate.HELD:
            return state, (Effect.POST,)
        case Event.PROCESS_DUE, Phase.IDLE if gate <= Gate.HELD:
            return state, (Effect.SPAWN,)
        case Event.STOP, _:
            return State(gate, Phase.STOPPING), (Effect.KILL, *_ON_KILL.get(phase, ()))
        case _:
            return state, ()
