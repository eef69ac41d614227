"""Echoes each mention. "size N" is answered with N bytes."""

import json
import sys

for line in sys.stdin:
    mention = json.loads(line)
    text = mention["text"]
    if text.startswith("size "):
        text = ("lorem ipsum\n" * int(text[5:]))[: int(text[5:])]
    print(json.dumps({"type": "reply", "id": mention["id"], "text": text}), flush=True)
