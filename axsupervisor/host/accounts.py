"""The OS users that agents run as."""

import os
import pwd
from functools import cache
from typing import NamedTuple

from axsupervisor.core.errors import Problem
from axsupervisor.host.paths import sudo_user

OPERATOR_VARIABLE = "AXSUPERVISOR_OPERATOR"


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str

    def expand(self, path: str, base: str) -> str:
        """An absolute path: `~` is this account's home, and a relative path starts at `base`."""
        if path == "~" or path.startswith("~/"):
            path = self.home + path[1:]
        return os.path.normpath(os.path.join(base, os.path.expanduser(path)))


def find_account(user: str | None) -> Account:
    """The named user, or the operator."""
    if user is None or user == operator().name:
        return operator()
    return _named(user)


@cache
def operator() -> Account:
    """Whose agents these are: this process's user or, when that is root, the user that it serves."""
    if os.geteuid() == 0:
        if name := os.environ.get(OPERATOR_VARIABLE):
            return _named(name)
        if invoker := sudo_user():
            return _named(invoker.pw_name)
    try:
        name = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # containers often run as a uid with no entry
        name = str(os.geteuid())
    return Account(name, os.geteuid(), os.getegid(), os.path.expanduser("~"))


def _named(user: str) -> Account:
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        raise Problem(f'there is no user "{user}" on this host; create it, or change "user"') from None
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir)


def give_to(account: Account, path: str | int) -> None:
    """Let `account` own something that a root daemon made for it."""
    if os.geteuid() == 0 and account.uid != 0:
        os.chown(path, account.uid, account.gid, follow_symlinks=isinstance(path, int))
