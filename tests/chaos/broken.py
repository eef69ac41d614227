"""Runs the daemon with one safeguard taken out: `broken.py FLAW axsupervisor run ...`."""

import sys

from axsupervisor.cli.main import main
from axsupervisor.daemon import delivery, intake, turn


def no_catch_up():
    async def nothing(*_):
        return
        yield

    intake.rows_since = nothing


def resends_blindly():
    async def none(*_):
        return set()

    delivery.parts_already_posted = none


def reruns_after_a_crash():
    turn.ActiveTurn.interrupt = lambda self, why, **_: self.unclaim(why)


def tells_no_one():
    delivery.Delivery.tell_asker = lambda *_, **__: None


def catches_up_backwards():
    intake.sorted = lambda items, key: sorted(items, key=key, reverse=True)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    del sys.argv[:2]
    sys.exit(main())
