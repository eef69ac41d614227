"""What a service manager is told to run, and what `install` needs from any such manager."""

import os
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path

from msgspec import Struct

from axsupervisor.core.errors import Problem
from axsupervisor.core.text import one_line
from axsupervisor.host.accounts import OPERATOR_VARIABLE, Account
from axsupervisor.host.paths import Paths

NO_CREDENTIALS = "only systemd has credentials: put the token in a private file, and set token_file instead"


class Service(Struct, frozen=True):
    program: tuple[str, ...]  # the words that stand for `axsupervisor`
    env: dict[str, str]
    user: str | None = None  # None in a user's own service
    credentials: tuple[str, ...] = ()

    @property
    def operator(self) -> str | None:
        return self.env.get(OPERATOR_VARIABLE, self.user)


def template(name: str) -> str:
    """A file of packaging/, which a wheel holds inside this package and a checkout beside it."""
    here = Path(__file__).parent
    folder = here / "packaging" if (here / "packaging").is_dir() else here.parent.parent / "packaging"
    return (folder / name).read_text(encoding="utf-8")


class Manager(ABC):
    """systemd or launchd, for the whole host or for one account."""

    file: str
    log_hint: str  # where to see why the service did not start
    loads_credentials = True

    def __init__(self, account: Account, *, system: bool) -> None:
        self.account = account
        self.system = system
        self.install_command = "sudo axsupervisor install --system" if system else "axsupervisor install"
        self.uninstall_command = "sudo axsupervisor uninstall" if system else "axsupervisor uninstall --user"

    def text(self) -> str | None:
        try:
            return Path(self.file).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError, NotADirectoryError:
            return None

    def installed(self) -> Service | None:
        text = self.text()
        return None if text is None else self.parse(text)

    def parse(self, text: str) -> Service | None:
        try:
            return self.read(text)
        except ValueError:
            return None

    def damage(self) -> str | None:
        """Why the file, if there is one, cannot be understood."""
        try:
            if (text := self.text()) is not None:
                self.read(text)
        except ValueError as error:
            return f"{self.file}: {error}"
        return None

    @abstractmethod
    def render(self, service: Service, paths: Paths, stop_s: float) -> str:
        """`stop_s` is how long the daemon may take to stop."""

    @abstractmethod
    def read(self, text: str) -> Service:
        """Raises ValueError with the cause."""

    @abstractmethod
    def check_available(self) -> None:
        """Raises Problem."""

    @abstractmethod
    def is_active(self) -> bool: ...

    @abstractmethod
    def is_enabled(self) -> bool: ...

    @abstractmethod
    def enable(self) -> None:
        """Have the manager read the file, and start the service at boot or login."""

    @abstractmethod
    def restart(self) -> None:
        """Start it, or start it afresh, in one request that outlives this process."""

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def remove(self) -> None:
        """Stop the service, and delete its file."""

    def must_stop_to_reread(self) -> bool:
        return False

    def lingers(self) -> bool:
        """False where the service would end at logout, and something can be done about that."""
        return True

    def try_to_linger(self) -> bool:
        return self.lingers()


def call(*words: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    try:
        result = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except FileNotFoundError:
        result = subprocess.CompletedProcess(words, 127, "", f"{words[0]} is not on the PATH")
    if check and result.returncode:
        raise Problem(f"`{' '.join(words)}` failed: {complaint(result)}")
    return result


def complaint(result: subprocess.CompletedProcess[str]) -> str:
    return one_line(result.stderr or result.stdout) or f"exit status {result.returncode}"


def refuse_control_characters(service: Service) -> None:
    for word in (*service.program, *service.env.values()):
        if not word.isprintable():
            name = os.fsencode(word).decode(errors="replace")
            raise Problem(
                f"a service file cannot hold {name!r}", "use a path or value of ordinary characters"
            )
