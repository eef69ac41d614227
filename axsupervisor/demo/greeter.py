"""An example `text` agent: a process per mention, with the prompt on stdin and the reply on stdout."""

import os
import sys

if __name__ == "__main__":
    print(f'Hello, {os.environ["AX_AUTHOR_NAME"]}! You said "{sys.stdin.read().strip()}".')
