// protocol = "jsonl": progress lines come first, and one closing line ends the turn.
import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) {
  const { id, text } = JSON.parse(line);
  const send = (fields) => console.log(JSON.stringify({ id, ...fields }));
  send({ type: "progress", text: "Warming up" });
  send(text ? { type: "reply", text: text.toUpperCase() } : { type: "skip" });
}
