"""Keeps a child's stdin from ending when the daemon dies.

To a process that waits for its prompt, an end of input is an empty prompt, and it would act on it with
no mention and no switch in force. So a copy of the pipe's writing end is left in transit on a socket that
the child inherits, where it stays open until the daemon takes it back or the child is gone.
"""

import os
import socket


class PipeAnchor:
    def __init__(self, writing_end: int) -> None:
        sender, self._receiver = socket.socketpair()
        with sender:
            socket.send_fds(sender, [b"."], [writing_end])

    def fileno(self) -> int:
        """For the child to inherit."""
        return self._receiver.fileno()

    def lift(self) -> None:
        with self._receiver:
            _, copies, _, _ = socket.recv_fds(self._receiver, 1, 1)
        for descriptor in copies:
            os.close(descriptor)
