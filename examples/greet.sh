#!/bin/sh
# protocol = "text": the prompt is on stdin, and stdout is the reply.
words=$(wc -w | tr -d ' ')
echo "Hello $AX_AUTHOR_NAME, you wrote $words words."
