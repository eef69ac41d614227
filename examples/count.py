# protocol = "jsonl": one process takes every mention, so it can keep state.
import json
import sys
from collections import Counter

seen = Counter()
for line in sys.stdin:
    mention = json.loads(line)
    seen[mention["thread_id"]] += 1
    text = f"Mention {seen[mention['thread_id']]} in this thread: {mention['text']}"
    print(json.dumps({"type": "reply", "id": mention["id"], "text": text}), flush=True)
