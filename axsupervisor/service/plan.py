"""Decides what `install` will do, and what stands in its way. Changes nothing."""

import os
import pwd
import sys
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from axsupervisor.core.config import AgentSpec, Config
from axsupervisor.core.errors import Problem, UsageError
from axsupervisor.core.typed import base_url_doubt
from axsupervisor.core.variables import secret_proxies
from axsupervisor.host.accounts import (
    NO_DEFAULT_USER,
    OPERATOR_VARIABLE,
    Account,
    find_account,
    may,
    operator,
)
from axsupervisor.host.config_file import load_config
from axsupervisor.host.control_client import check_socket_path
from axsupervisor.host.exposure import weak_point
from axsupervisor.host.offline_check import Finding, check_program, typing_findings
from axsupervisor.host.paths import HOME_VARIABLE, Paths, home_paths, sudo_user, system_paths, user_paths
from axsupervisor.service import environment, host_limits, mac_limits, ownership, root_safety
from axsupervisor.service.definition import (
    NO_CREDENTIALS,
    Manager,
    Service,
    refuse_control_characters,
)
from axsupervisor.service.managers import manager_for

_AFTER_DRAIN_S = 30


class Plan(Struct, frozen=True, kw_only=True):
    manager: Manager
    service: Service
    text: str  # of the unit or the property list
    paths: Paths
    adopted: Paths | None  # the user's own set-up, when it is to be moved to `paths`
    daemon: Account
    operator: Account
    agents: list[AgentSpec]  # each with its `user` filled in
    obstacles: list[str]
    warnings: list[str]


def make_plan(*, system: bool) -> Plan:
    if not system and sudo_user():
        raise UsageError(
            "a service of your own needs no sudo", "run `axsupervisor install --user` without it"
        )
    manager, shell = manager_for(system=system), environment.shell_environment()
    previous = manager.installed() or Service((), {})
    home = shell.get(HOME_VARIABLE) or previous.env.get(HOME_VARIABLE)
    paths, source = _places(home, system=system)
    check_socket_path(paths)
    config = load_config(source) if os.path.lexists(source.config_file) else Config()
    owner = _operator(previous, paths) if system else operator()
    agents = [replace(spec, user=spec.user or owner.name) for spec in config.agents.values()]
    needs_root = system and any(spec.user != owner.name for spec in agents)
    daemon = find_account("root") if needs_root else owner

    runs_root = owner.uid == 0 or any(spec.user == "root" for spec in agents)
    env = environment.carried({**previous.env, **shell})
    env["PATH"] = environment.service_path(
        [shell["PATH"], previous.env.get("PATH", "")],
        owner.home,
        lambda folder: os.path.isdir(folder) and not (runs_root and weak_point(folder)),
    )
    if home:
        env[HOME_VARIABLE] = paths.config_dir
    if daemon.uid == 0:
        env[OPERATOR_VARIABLE] = owner.name
    service = Service(
        # Neither flag lets the working directory supply modules; -I also shuts out a user's site-packages.
        (sys.executable, "-I" if daemon.uid == 0 else "-P", "-m", "axsupervisor"),
        env,
        daemon.name if system else None,
        tuple(sorted({spec.token_credential for spec in agents if spec.token_credential})),
    )
    refuse_control_characters(service)
    stop_s = config.drain_timeout + max((spec.kill_grace for spec in agents), default=0) + _AFTER_DRAIN_S
    plan = Plan(
        manager=manager,
        service=service,
        text=manager.render(service, paths, stop_s),
        paths=paths,
        adopted=None if source is paths else source,
        daemon=daemon,
        operator=owner,
        agents=agents,
        obstacles=[],
        warnings=[*_warnings(agents, env, shell), *_config_warnings(config, source, env), *_damage(manager)],
    )
    findings = [
        *mac_limits.service_findings(config, source, env, system=system),
        *root_safety.shared_groups(agents if needs_root else (), owner),
    ]
    return replace(
        plan,
        obstacles=[*_host_obstacles(plan), *_agent_obstacles(plan, config)],
        warnings=[*plan.warnings, *map(_in_a_line, findings)],
    )


def paths_of(manager: Manager, service: Service) -> Paths:
    """Where an installed service keeps its files."""
    return _places(service.env.get(HOME_VARIABLE), system=manager.system)[0]


def _places(home: str | None, *, system: bool) -> tuple[Paths, Paths]:
    """Where the service's files will be, and where they are now."""
    shared, own = system_paths(), user_paths()
    if home:
        paths = home_paths(home)
    elif os.path.lexists(shared.config_file):
        paths = shared
    elif system and os.path.lexists(own.config_file):
        return shared, own
    else:
        paths = shared if system else own
    return paths, paths


def _operator(previous: Service, paths: Paths) -> Account:
    """An install keeps its operator, whoever repeats it."""
    if previous.operator not in (None, "root"):
        return find_account(previous.operator)
    if os.path.exists(paths.config_file) and (uid := os.stat(paths.config_dir).st_uid):
        try:
            return find_account(pwd.getpwuid(uid).pw_name)
        except KeyError:
            pass
    return operator()


def _host_obstacles(plan: Plan) -> Iterator[str]:
    manager, paths = plan.manager, plan.paths
    other = manager_for(system=not manager.system)
    if (twin := other.installed()) and twin.env.get(HOME_VARIABLE) == plan.service.env.get(HOME_VARIABLE):
        yield f"{other.file} already serves these agents; first run `{other.uninstall_command}`"
    if not manager.system and os.path.isdir(paths.data_dir) and not os.access(paths.data_dir, os.W_OK):
        yield f"{paths.data_dir} belongs to another user; use `sudo axsupervisor install --system`"
    if not all(may(plan.daemon, path, os.R_OK) for path in (sys.executable, __file__)):
        yield (
            f'user "{plan.daemon.name}" may not read {sys.executable} or the package; '
            "install axsupervisor where that user can, such as in /opt/axsupervisor"
        )
    if denial := host_limits.selinux_finding(manager, plan.service):
        # One that already runs this program has a policy of the host's own to thank.
        previous = manager.installed()
        if not (previous and previous.program[0] == plan.service.program[0] and manager.is_active()):
            yield str(denial)
    if manager.system and ownership.is_shared(paths):
        folder = os.stat(paths.data_dir)
        if folder.st_uid != plan.daemon.uid or (plan.daemon.uid == 0 and folder.st_mode & 0o7777 != 0o755):
            yield (
                f"{paths.data_dir} holds other files too, and would be made {plan.daemon.name}'s; "
                f"set {HOME_VARIABLE} to a directory of its own, or give it that owner and mode 755"
            )
    if plan.daemon.uid != 0:
        return
    yield from map(str, root_safety.code_exposures())
    for place in dict.fromkeys((paths.config_dir, paths.data_dir, manager.file)):
        # `hand_over` secures the directory itself, unless it is a link.
        outer = place if os.path.islink(place) else os.path.dirname(place)
        if weak := weak_point(outer, as_parent=True):
            yield (
                f"the daemon would run as root, and another user can change {weak}, above {place}; "
                f"let only root change that, or set {HOME_VARIABLE} to a place where that is so"
            )
    for link in ownership.links(plan.adopted or paths):
        if not (plan.adopted and link == plan.adopted.config_file) and weak_point(link):
            yield f"the daemon would follow the link {link} as root; replace it with what it points to"


def _agent_obstacles(plan: Plan, config: Config) -> Iterator[str]:
    source = plan.adopted or plan.paths
    for spec in plan.agents:
        if plan.operator.uid == 0 and config.agents[spec.name].user is None:
            yield f"{spec.name}: {Problem(*NO_DEFAULT_USER)}"
        elif plan.daemon.uid != 0 and spec.user != plan.daemon.name:
            yield f'{spec.name}: only root can run it as "{spec.user}"; use `sudo axsupervisor install`'
        if spec.token_credential and not plan.manager.loads_credentials:
            yield f"{spec.name}: {NO_CREDENTIALS}"
        try:
            check_program(spec, source, plan.service.env)
        except Problem as problem:
            yield f"{spec.name}: {problem}"
    if plan.daemon.uid == 0:
        yield from map(str, root_safety.agent_exposures(plan.agents, source, plan.service.env))


def _damage(manager: Manager) -> Iterator[str]:
    if damage := manager.damage():
        yield f"{damage}; none of that file's settings are kept"


def _config_warnings(config: Config, paths: Paths, env: dict[str, str]) -> Iterator[str]:
    if doubt := base_url_doubt(config.base_url):
        yield str(doubt)
    yield from map(_in_a_line, typing_findings(config, paths, env))


def _in_a_line(finding: Finding) -> str:
    return f"{finding.agent}: {finding}" if finding.agent else str(finding)


def _warnings(agents: list[AgentSpec], env: dict[str, str], shell: dict[str, str]) -> Iterator[str]:
    if HOME_VARIABLE in env and HOME_VARIABLE not in shell:
        yield f"the service keeps {HOME_VARIABLE}={env[HOME_VARIABLE]}; commands need that set to find it"
    if environment.is_hidden_by_sudo():
        yield (
            f"any {HOME_VARIABLE}, proxy or certificate variable that sudo left out is not seen; "
            "if you use one, install with `sudo --preserve-env=NAME,NAME`"
        )
    for name in secret_proxies(shell):
        yield (
            f"{name} holds a password, so it is left out; give it to the service in a private file, "
            f'and to the agents with pass_env = ["{name}"]'
        )
    for name in shell:
        if name.startswith("AXSUPERVISOR_DISABLED"):
            yield f"{name} is set in this shell, and the service will not see it; put it in axsupervisor.env"
    for spec in agents:
        if missing := [
            name for name in spec.pass_env if name in shell and name not in (*env, *secret_proxies(shell))
        ]:
            yield f"{spec.name}: the service has no {', '.join(missing)} to pass on; put that in its env_file"
