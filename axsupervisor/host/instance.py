"""One daemon per state directory. Whoever holds the lock may also spend refresh tokens."""

import contextlib
import os
from collections.abc import Iterator

from filelock import FileLock, Timeout

from axsupervisor.core.errors import Problem
from axsupervisor.host.files import make_directory
from axsupervisor.host.paths import Paths


class AlreadyRunning(Problem):
    pass


@contextlib.contextmanager
def instance_lock(paths: Paths, wait_s: float = 0.0) -> Iterator[None]:
    lock = FileLock(paths.lock, timeout=wait_s, fallback_to_soft=False)
    try:
        make_directory(paths.state_dir)
        os.chmod(paths.state_dir, 0o700)
        lock.acquire()
    except Timeout:
        raise AlreadyRunning(
            f"another axsupervisor is using {paths.data_dir}; see `axsupervisor status`, or stop it first"
        ) from None
    except OSError as error:
        raise Problem(f"cannot use the state directory {paths.state_dir}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
