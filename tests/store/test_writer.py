import asyncio
import contextlib
import errno
import os
import threading

import pytest

from axsupervisor.store import journal
from axsupervisor.store.mailbox import Mailbox


class Disk:
    """Stands between the store and the real sync."""

    def __init__(self):
        self.real_sync = journal._sync_file
        self.is_free = threading.Event()
        self.failures = 0
        self.synced = []

    def sync(self, descriptor):
        assert threading.current_thread() is not threading.main_thread()
        assert self.is_free.wait(20)
        if self.failures:
            self.failures -= 1
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        self.real_sync(descriptor)
        self.synced.append(os.fstat(descriptor).st_ino)


@pytest.fixture
def disk(monkeypatch):
    disk = Disk()
    monkeypatch.setattr(journal, "_sync_file", disk.sync)
    return disk


def use(path, work, on_result=lambda error: None):
    async def run():
        with contextlib.closing(Mailbox(str(path), on_result)) as mailbox:
            await asyncio.wait_for(work(mailbox), 20)

    asyncio.run(run())


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_commit_needs_no_sync_but_is_durable_only_after_its_log_is_synced(tmp_path, disk, is_linked):
    real, link = tmp_path / "store.db", tmp_path / "link.db"
    use(real, lambda mailbox: asyncio.sleep(0))
    link.symlink_to(real)

    async def work(mailbox):
        mailbox.save_note("key", 1)
        committed, durable = mailbox.committed(), mailbox.durable()
        await committed
        assert mailbox.history.note("key", int) == 1
        assert not (await asyncio.wait([durable], timeout=0.1))[0]
        disk.is_free.set()
        await durable
        await mailbox.durable()
        assert disk.synced == [os.stat(f"{real}-wal").st_ino]

    use(link if is_linked else real, work)


def test_failed_sync_is_reported_and_retried_without_writing_anything_twice(tmp_path, disk):
    disk.is_free.set()
    disk.failures, results = 1, []

    async def work(mailbox):
        mailbox.add_switch_change("scout", {"on": True})
        await mailbox.durable()
        assert len(disk.synced) == 1
        assert mailbox.history.switch_changes("scout", 10) == [{"on": True}]

    use(tmp_path / "store.db", work, results.append)
    assert [error and str(error) for error in results] == [os.strerror(errno.EIO), None]
