"""Where everything lives. Light enough for every command to import."""

import os
import pwd

from axsupervisor.host.system import SYSTEM

CONFIG_NAME = "axsupervisor.toml"
ENV_NAME = "axsupervisor.env"
HOME_VARIABLE = "AXSUPERVISOR_HOME"
CONFINED_VARIABLE = "AXSUPERVISOR_CONFINED"  # set for an agent, from which these paths are hidden
SYSTEM_CONFIG_DIR = "/etc/axsupervisor"
SYSTEM_DATA_DIR = "/var/lib/axsupervisor"


class Paths:
    def __init__(self, config_dir: str, data_dir: str) -> None:
        self.config_dir = config_dir
        self.data_dir = data_dir
        self.config_file = f"{config_dir}/{CONFIG_NAME}"
        self.env_file = f"{config_dir}/{ENV_NAME}"
        self.state_dir = f"{data_dir}/state"
        self.store = f"{data_dir}/state/store.db"
        self.lock = f"{data_dir}/state/daemon.lock"
        self.processes = f"{data_dir}/state/processes.json"
        self.tokens_dir = f"{data_dir}/state/tokens"
        self.socket = f"{data_dir}/run/control.sock"
        self.socket_key = f"{data_dir}/run/control.key"
        self.logs_dir = f"{data_dir}/logs"
        self.daemon_log = f"{data_dir}/logs/daemon.jsonl"
        self.work_dir = f"{data_dir}/work"
        self.worktrees_dir = f"{data_dir}/worktrees"
        self.homes_dir = f"{data_dir}/homes"
        self.attachments_dir = f"{data_dir}/attachments"
        self.outboxes_dir = f"{data_dir}/outboxes"
        self.spool_dir = f"{data_dir}/state/uploads"
        self.kept_files_dir = f"{data_dir}/outboxes/.kept"
        # Each holds a folder for each agent, which confinement hides from the others.
        self.agents_dirs = (
            self.work_dir,
            self.worktrees_dir,
            self.homes_dir,
            self.attachments_dir,
            self.outboxes_dir,
        )

    def marker(self, kind: str, agent: str | None) -> str:
        """`kind` is "disabled" or "hold"; no agent means all."""
        return f"{self.config_dir}/{kind}.{agent}" if agent else f"{self.config_dir}/{kind}"

    def worktrees_of(self, agent: str) -> str:
        return f"{self.worktrees_dir}/{agent}"

    def agent_log(self, agent: str) -> str:
        return f"{self.logs_dir}/{agent}.log"

    def default_token_file(self, agent: str) -> str:
        return f"{self.tokens_dir}/{agent}"


def find_paths() -> Paths:
    """AXSUPERVISOR_HOME, else the system install if there is one, else the invoking user's."""
    if home := os.environ.get(HOME_VARIABLE):
        return home_paths(home)
    if os.path.lexists(f"{SYSTEM_CONFIG_DIR}/{CONFIG_NAME}"):
        return system_paths()
    return user_paths()


def home_paths(home: str) -> Paths:
    home = os.path.abspath(os.path.expanduser(home))
    return Paths(home, home)


def system_paths() -> Paths:
    return Paths(SYSTEM_CONFIG_DIR, SYSTEM_DATA_DIR)


def user_paths() -> Paths:
    # XDG variables are ignored: a shell, cron, sudo and the service must all find the same markers.
    account = sudo_user()
    return paths_in_home(account.pw_dir if account else os.path.expanduser("~"))


def paths_in_home(home: str) -> Paths:
    return Paths(f"{home}/{SYSTEM.config_folder}", f"{home}/{SYSTEM.data_folder}")


def sudo_user() -> pwd.struct_passwd | None:
    """The account that ran sudo to become root, if that is how this process came to be."""
    name = os.environ.get("SUDO_USER")
    if os.geteuid() != 0 or not name or name == "root":
        return None
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None
