"""Echoes its last argument, as axctl gives the prompt, or else its stdin."""

import sys

print(sys.argv[-1] if len(sys.argv) > 1 else sys.stdin.read())
