"""The chaos run's agent. It notes each turn in its own file, then does what the prompt's first word says."""

import itertools
import json
import os
import resource
import sys
import time

SLOW_S = 0.3


def answer_to(prompt):
    """None stands for a failure."""
    kind, _, label = prompt.partition(" ")
    if kind == "long":
        return "\n".join(f"{label}-{line:04}-{'x' * 60}" for line in range(320))
    return {"silent": "NO_REPLY", "fail": None}.get(kind, f"re {label}")


def files_for(prompt):
    kind, _, label = prompt.partition(" ")
    sizes = {"large": 5000, "small": 1} if kind == "files" else {}
    return {f"{label}-{name}.txt": label.encode() * size for name, size in sizes.items()}


def note(what, label):
    with open("turns", "a") as turns:
        turns.write(f"{what} {label} {time.time()}\n")


def take_turn(prompt, may_run=None):
    kind, _, label = prompt.partition(" ")
    label = label or f"prompt={kind!r}"  # which no mention has, so the run fails and shows it
    note("began", label)
    for name, content in files_for(prompt).items():
        with open(f"{os.environ['AX_OUTBOX']}/{name}", "wb") as file:
            file.write(content)
    if kind in ("slow", "fail"):  # a draft, which must reach no reply if the turn does not end well
        open(draft := f"{os.environ['AX_OUTBOX']}/draft", "w").close()
    if kind == "slow":
        time.sleep(SLOW_S)
        os.unlink(draft)
    if kind == "stuck" and not os.path.exists(label):  # only once, so that a second run of it ends
        open(label, "w").close()
        time.sleep(600)
    if kind == "deploy":  # the second call shows whether an approval is for one alone
        for call in itertools.takewhile(may_run, (f"{label}.1", f"{label}.2")):
            note("called", call)
    note("ended", label)
    return answer_to(prompt)


def send(**fields):
    print(json.dumps(fields), flush=True)


def serve_text():
    answer = take_turn(sys.stdin.read().strip())
    print(answer)
    sys.exit(answer is None)


def serve_jsonl():
    for mention in map(json.loads, sys.stdin):
        answer = take_turn(mention["text"])
        ending = {"type": "reply", "text": answer} if answer else {"type": "error", "message": "as asked"}
        send(id=mention["id"], **ending)


def serve_acp():
    """It finishes a turn that was cancelled, so it is for the daemon to hold back the answer."""
    incoming = (each for each in map(json.loads, sys.stdin) if "id" in each)

    def tell(method, request_id=None, **fields):
        numbered = {"id": request_id} if request_id else {}
        send(jsonrpc="2.0", method=method, params={"sessionId": params["sessionId"], **fields}, **numbered)

    def may_run(call):
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
        tool = {"toolCallId": call, "kind": "execute", "title": f"deploy {call}"}
        tell("session/request_permission", call, toolCall=tool, options=options)
        return next(incoming)["result"]["outcome"].get("optionId") == "allow_once"

    for request in incoming:
        params, result = request["params"], {}
        match request["method"]:
            case "initialize":
                result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
            case "session/new":
                result = {"sessionId": os.urandom(8).hex()}
            case "session/prompt":
                # Turns that fail before any tool has run would pause the agent.
                tool = {"toolCallId": "look", "kind": "read", "title": "look", "status": "completed"}
                tell("session/update", update={"sessionUpdate": "tool_call", **tool})
                answer = take_turn(params["prompt"][0]["text"].splitlines()[-2], may_run)
                text = {"type": "text", "text": answer or ""}
                tell("session/update", update={"sessionUpdate": "agent_message_chunk", "content": text})
                result = {"stopReason": "end_turn" if answer else "refusal"}
        send(jsonrpc="2.0", id=request["id"], result=result)


def main(protocol):
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))  # only the daemon's disk is ever full
    {"text": serve_text, "jsonl": serve_jsonl, "acp": serve_acp}[protocol]()


if __name__ == "__main__":
    main(sys.argv[1])
