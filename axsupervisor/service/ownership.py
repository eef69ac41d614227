"""Who owns the files of a system install.

The daemon's user owns them all. When that is root, the operator keeps the logs and its markers, and
may add markers to a sticky config directory, where it cannot replace the config.
"""

import contextlib
import os
import stat
from collections.abc import Iterator

from axsupervisor.core.names import fold_name
from axsupervisor.host.accounts import Account
from axsupervisor.host.files import make_directory, read_small, write_atomically
from axsupervisor.host.paths import ENV_NAME, Paths


def switch_files(paths: Paths) -> list[str]:
    """The markers and the env file."""
    stems = ("disabled", "hold", ENV_NAME)
    return [path for path in entries(paths.config_dir) if fold_name(os.path.basename(path)).startswith(stems)]


def entries(directory: str) -> list[str]:
    try:
        return [f"{directory}/{name}" for name in sorted(os.listdir(directory))]
    except FileNotFoundError:
        return []


def _directories(paths: Paths) -> dict[str, int]:
    passable = (paths.logs_dir, paths.work_dir, paths.attachments_dir, os.path.dirname(paths.socket))
    return {paths.state_dir: 0o700, paths.tokens_dir: 0o700, **dict.fromkeys(passable, 0o711)}


def links(paths: Paths) -> Iterator[str]:
    """Links where a root daemon would follow them."""
    inside = (
        path for folder in (paths.state_dir, paths.tokens_dir, paths.work_dir) for path in _listed(folder)
    )
    return filter(os.path.islink, (paths.config_file, *_directories(paths), *inside))


def _listed(directory: str) -> list[str]:
    with contextlib.suppress(PermissionError):  # a dry run without sudo
        return entries(directory)
    return []


def hand_over(paths: Paths, daemon: Account, operator: Account) -> None:
    """Needs root. Parents come first, so that nothing can be swapped once it has been looked at."""
    has_guest = daemon.uid != operator.uid
    for directory in (paths.config_dir, paths.data_dir):
        make_directory(directory, 0o755)
    _own(paths.data_dir, daemon.uid, daemon.gid, 0o755)
    if paths.config_dir != paths.data_dir:
        _own(paths.config_dir, daemon.uid, operator.gid, 0o1775 if has_guest else 0o755)
    for directory, mode in _directories(paths).items():
        make_directory(directory, mode)
        _own(directory, daemon.uid, daemon.gid, mode)
    for directory, owner in ((paths.state_dir, daemon), (paths.logs_dir, operator)):
        give_tree(directory, owner)
    if os.path.isfile(paths.config_file) and not os.path.islink(paths.config_file):
        if daemon.uid == 0 and os.stat(paths.config_file).st_uid != 0:
            # A new file, since its last owner may still hold the old one open.
            write_atomically(paths.config_file, read_small(paths.config_file)[0])
        _own(paths.config_file, daemon.uid, operator.gid, 0o640 if has_guest else 0o600)


def give_tree(top: str, owner: Account) -> None:
    """All that is inside `top`. No link is followed, and a file with a second name is left alone."""
    for _, directories, files, descriptor in os.fwalk(top):
        for name in (*directories, *files):
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=descriptor)
                if status.st_uid != owner.uid and (stat.S_ISDIR(status.st_mode) or status.st_nlink == 1):
                    os.chown(name, owner.uid, owner.gid, dir_fd=descriptor, follow_symlinks=False)


def _own(path: str, uid: int, gid: int, mode: int) -> None:
    if os.path.islink(path) and os.lstat(path).st_uid != 0:
        return  # a user's link, whose target is not root's to give away
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | (0 if os.path.islink(path) else os.O_NOFOLLOW))
    try:
        os.fchown(descriptor, uid, gid)
        os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)
