"""Logs go to standard error: readable on a terminal, and JSON elsewhere."""

import logging
import sys
import warnings
from contextlib import suppress

import structlog


class _Writer:
    """One write for each line. A full disk under the log must not stop the decisions."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(line + "\n")
            sys.stderr.flush()

    warning = error = exception = info


def configure_logs(*, quiet: bool = False) -> None:
    """`quiet` leaves only warnings and errors."""
    console = structlog.dev.ConsoleRenderer(
        exception_formatter=structlog.dev.plain_traceback,
        repr_native_str=True,  # a sender's control characters must not reach the terminal
    )
    renderers: list[structlog.typing.Processor] = (
        [console]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    structlog.configure(
        [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), *renderers],
        structlog.make_filtering_bound_logger(logging.WARNING if quiet else logging.INFO),
        logger_factory=lambda *_: _Writer(),
    )
    warnings.showwarning = _log_warning


def _log_warning(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    """Libraries' warnings would otherwise be bare text among the JSON."""
    structlog.get_logger().warning(str(message), category=category.__name__)
