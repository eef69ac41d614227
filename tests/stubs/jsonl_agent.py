"""A jsonl agent that echoes, or runs its prompt as Python if that starts with "!"."""

import json
import os
import sys
import time


def send(kind, **fields):
    print(json.dumps({"type": kind, "id": mention["id"], **fields}), flush=True)


for line in sys.stdin:
    mention = json.loads(line)
    with open("turns", "a") as turns:
        turns.write(mention["id"] + "\n")
    if mention["text"].startswith("!"):
        names = {"send": send, "mention": mention, "json": json, "os": os, "sys": sys, "time": time}
        exec(mention["text"][1:], names)
    else:
        send("reply", text=mention["text"])
