"""Recognises answers to the pings that agents send, which are no work for the agent that asked."""

import re
from collections import OrderedDict

from axsupervisor.core.model import Message
from axsupervisor.core.routing import ping_token

_TOKEN = re.compile(r"ping:[0-9a-f]{8}")
_REMEMBERED = 2000


class SentPings:
    """Fed every message of a space, so it also knows of pings sent while the daemon was down."""

    def __init__(self) -> None:
        self._senders: OrderedDict[str, str] = OrderedDict()  # by the ping's id, and by its token

    def notice(self, message: Message) -> None:
        if message.author.is_agent and (token := ping_token(message.content)):
            self._senders[message.id] = self._senders[token] = message.author.id
            while len(self._senders) > _REMEMBERED:
                self._senders.popitem(last=False)

    def is_answer(self, message: Message, agent_id: str) -> bool:
        if not (message.author.is_agent and self._senders):
            return False
        keys = (message.parent_id or "", *_TOKEN.findall(message.content))
        return any(self._senders.get(key) == agent_id for key in keys)
