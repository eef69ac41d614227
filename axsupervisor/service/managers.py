"""Which service manager this host has."""

import sys

from axsupervisor.host.accounts import operator
from axsupervisor.service.definition import Manager
from axsupervisor.service.launchd import Launchd
from axsupervisor.service.systemd import Systemd

KIND: type[Systemd | Launchd] = Launchd if sys.platform == "darwin" else Systemd


def manager_for(*, system: bool) -> Manager:
    return KIND(operator(), system=system)
