#!/bin/sh
# protocol = "listen": written for axctl, so the prompt is the last argument.
echo 'AX_GATEWAY_EVENT {"kind": "status", "message": "Reading"}'
printf '%s heard: %s\n' "$AX_GATEWAY_AGENT_NAME" "$1"
