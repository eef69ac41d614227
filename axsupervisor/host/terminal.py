"""A terminal of its own for a program, so that it can neither type into the person's nor keep reading it."""

import asyncio
import contextlib
import os
import signal
import termios
import tty
from collections.abc import Iterator

from axsupervisor.host.signals import on_signal

_PIECE_BYTES = 2**16


@contextlib.contextmanager
def relayed_terminal() -> Iterator[int]:
    """Stands in for the terminal that is this process's input and output, for the length of the block."""
    loop, settings = asyncio.get_running_loop(), termios.tcgetattr(0)
    near, far = os.openpty()
    typed = bytearray()

    def follow_size() -> None:
        termios.tcsetwinsize(near, termios.tcgetwinsize(0))

    def take_keys() -> None:
        if keys := _read(0):
            typed.extend(keys)
            loop.add_writer(near, pass_keys)
        else:
            loop.remove_reader(0)

    def pass_keys() -> None:
        with contextlib.suppress(BlockingIOError):
            del typed[: os.write(near, typed)]
        if not typed:
            loop.remove_writer(near)

    def show() -> bool:
        unshown = output = _read(near)
        with contextlib.suppress(OSError):
            while unshown:
                unshown = unshown[os.write(1, unshown) :]
        return bool(output)

    termios.tcsetattr(far, termios.TCSANOW, settings)
    follow_size()
    os.set_blocking(near, False)
    tty.setraw(0, termios.TCSADRAIN)
    on_signal(signal.SIGWINCH, follow_size)
    loop.add_reader(0, take_keys)
    loop.add_reader(near, show)
    try:
        yield far
    finally:
        while show():
            pass
        loop.remove_signal_handler(signal.SIGWINCH)
        for descriptor in (0, near):
            loop.remove_reader(descriptor)
        loop.remove_writer(near)
        os.close(near)
        os.close(far)
        with contextlib.suppress(termios.error):  # it may have hung up
            termios.tcsetattr(0, termios.TCSADRAIN, settings)


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _PIECE_BYTES)
    except OSError:
        return b""
