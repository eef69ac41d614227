"""Failures that a person can act on. Each message says what failed, why, and what to do."""


class Problem(Exception):
    """Shown as one message, never as a traceback."""

    exit_code = 1


class UsageError(Problem):
    exit_code = 2


class NotRunning(Problem):
    exit_code = 3


class ConfigError(Problem):
    exit_code = 78
