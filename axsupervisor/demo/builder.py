"""An example `jsonl` agent that is hard to stop: it starts a job that detaches and ignores SIGTERM."""

import json
import subprocess
import sys

JOB = "trap '' TERM; sleep 120 & echo started; wait"


def send(kind: str, mention_id: str, text: str) -> None:
    print(json.dumps({"type": kind, "id": mention_id, "text": text}), flush=True)


def build(mention_id: str) -> None:
    with subprocess.Popen(["sh", "-c", JOB], stdout=subprocess.PIPE, start_new_session=True) as job:
        assert job.stdout
        job.stdout.readline()
        send("progress", mention_id, "building")
    send("reply", mention_id, "The build is done.")


if __name__ == "__main__":
    for line in sys.stdin:
        mention = json.loads(line)
        if mention["text"].startswith("build"):
            build(mention["id"])
        else:
            send("reply", mention["id"], "Ready for work.")
