"""Making a backup and putting one back. Both run in the caller."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator

from axsupervisor.api import types
from axsupervisor.api.why import configured_secrets
from axsupervisor.core.config import Config
from axsupervisor.core.errors import Problem, UsageError
from axsupervisor.core.secrets import MASK, Secrets, likely_secrets
from axsupervisor.host import backup_file
from axsupervisor.host.accounts import marker_dirs
from axsupervisor.host.backup_file import STORE_NAME
from axsupervisor.host.config_file import parse_config, read_config_text, token_path
from axsupervisor.host.files import make_directory, read_small, sync_directory, write_atomically
from axsupervisor.host.instance import AlreadyRunning, instance_lock
from axsupervisor.host.paths import CONFIG_NAME, ENV_NAME, Paths
from axsupervisor.store import backup as store_copy
from axsupervisor.store.file import open_writer, set_aside


def back_up(paths: Paths, file: str) -> types.BackedUp:
    path = os.path.realpath(file)
    if file == "-":
        raise UsageError("a backup cannot go to standard output", "give a file's name")
    if not os.path.isdir(os.path.dirname(path)):
        raise UsageError(f"there is no folder {os.path.dirname(path)}", "create it, or choose another")
    if os.path.exists(file) and not backup_file.is_backup(path):
        raise UsageError(f"{file} exists, and is not an earlier backup", "give a new file's name")
    text = read_config_text(paths)
    config = parse_config(text, paths)
    redact = _secrets_in(config).redact
    redact_chat = configured_secrets(config.agents.values(), paths).redact
    with tempfile.TemporaryDirectory(prefix=".axsupervisor-", dir=os.path.dirname(path)) as folder:
        switches = _switch_files(paths)
        for name, content in {CONFIG_NAME: text, **switches}.items():
            write_atomically(f"{folder}/{name}", redact(content).encode(), durable=False)
        with _store_or_empty(paths, folder) as store:
            turns, waiting = store_copy.write_copy(store, f"{folder}/{STORE_NAME}", redact_chat, time.time())
        backup_file.pack(folder, path)
    return {
        "file": path,
        "size_bytes": os.path.getsize(path),
        "turns": turns,
        "queued": waiting,
        "switches": sorted(switches),
        "masked_lines": _masked_lines(redact(text)),
    }


@contextlib.contextmanager
def _store_or_empty(paths: Paths, folder: str) -> Iterator[str]:
    if os.path.exists(paths.state_dir) and STORE_NAME in os.listdir(paths.state_dir):
        yield paths.store
        return
    with tempfile.TemporaryDirectory(dir=folder) as inner:
        open_writer(empty := f"{inner}/{STORE_NAME}").close()
        yield empty


def _secrets_in(config: Config) -> Secrets:
    """Not those of an env_file, whose values may be ordinary words that the config needs too."""
    return Secrets(secret for spec in config.agents.values() for secret in likely_secrets(spec.env, {}))


def _masked_lines(text: str) -> list[int]:
    return [number for number, line in enumerate(text.split("\n"), 1) if MASK in line]


def _switch_files(paths: Paths) -> dict[str, str]:
    """So that an agent which is off here is off where it is restored."""
    found = {}
    for folder in filter(os.path.isdir, reversed(marker_dirs(paths))):
        for name in filter(backup_file.is_switch, os.listdir(folder)):
            try:
                found[name] = read_small(f"{folder}/{name}")[0].decode(errors="replace")
            except OSError:
                if name.lower() == ENV_NAME:
                    raise
                found[name] = ""  # a marker counts whatever it holds
    return found


def restore(paths: Paths, file: str) -> types.Restored:
    os.stat(file)  # before any folder is made
    try:
        with instance_lock(paths), tempfile.TemporaryDirectory(dir=paths.state_dir) as folder:
            return _restore(paths, file, folder)
    except AlreadyRunning:
        raise Problem("the daemon is running", "stop it, restore, and start it again") from None


def _restore(paths: Paths, file: str, folder: str) -> types.Restored:
    names, store = backup_file.unpack(file, folder), f"{folder}/{STORE_NAME}"
    text = read_small(f"{folder}/{CONFIG_NAME}")[0].decode(errors="replace")
    try:
        store_copy.check(store)
        config = parse_config(text, Paths(folder, paths.data_dir))
    except Problem as problem:
        raise Problem(f"cannot restore {file}: {str(problem).replace(f'{folder}/', '')}") from None
    make_directory(paths.config_dir, 0o755)
    switches = [name for name in names if backup_file.is_switch(name) and _is_new(paths, name)]
    for name in switches:
        write_atomically(f"{paths.config_dir}/{name}", read_small(f"{folder}/{name}")[0], 0o644)
    is_same = _masked_config(paths) == text  # then the present file has the secrets too
    kept = [] if is_same else _put_config(text, paths)
    if os.path.exists(paths.store):
        kept.append(set_aside(paths.store, "replaced"))
    _put_store(store, paths)
    return {
        "agents": list(config.agents),
        "need_login": [
            name for name, spec in config.agents.items() if not os.path.exists(token_path(spec, paths))
        ],
        "switches": switches,
        "masked_lines": [] if is_same else _masked_lines(text),
        "kept": kept,
    }


def _is_new(paths: Paths, name: str) -> bool:
    """A switch that is here already stands, since a restore must lift none."""
    return not os.path.lexists(f"{paths.config_dir}/{name}")


def _masked_config(paths: Paths) -> str | None:
    with contextlib.suppress(Problem):
        text = read_config_text(paths)
        return _secrets_in(parse_config(text, paths)).redact(text)
    return None


def _put_config(text: str, paths: Paths) -> list[str]:
    """Returns where the file that it replaces is kept."""
    kept = []
    if os.path.exists(paths.config_file):
        kept.append(f"{paths.config_file}.replaced-{time.strftime('%Y%m%dT%H%M%S')}")
        write_atomically(kept[0], read_small(paths.config_file)[0])
    write_atomically(paths.config_file, text.encode())
    return kept


def _put_store(source: str, paths: Paths) -> None:
    if os.geteuid() == 0:
        owner = os.stat(paths.state_dir)
        os.chown(source, owner.st_uid, owner.st_gid)
    for suffix in ("-wal", "-shm"):  # a deleted store's log would be applied to this one
        with contextlib.suppress(FileNotFoundError):
            os.unlink(paths.store + suffix)
    os.replace(source, paths.store)
    sync_directory(paths.state_dir)
