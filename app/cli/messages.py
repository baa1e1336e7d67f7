"""Exit statuses, and the one line that a failure gets."""

import logging
import sys

from cabinbench.core.secrets import redact_message

FAILED, BAD_INPUT, INCONCLUSIVE, INTERRUPTED = 1, 2, 3, 130


def printable(text: object) -> str:
    """With control characters spelt out, so a file name can't break the line or the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


class Notices(logging.Handler):
    """Shows what the library logs, such as why an engine is being rebuilt."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "note: " if record.levelno > logging.INFO else ""
        print(f"{prefix}{_one_safe_line(record.getMessage())}", file=sys.stderr)


def complain(error: object) -> None:
    print(f"error: {_one_safe_line(error)}", file=sys.stderr)


def _one_safe_line(message: object) -> str:
    return printable(redact_message(str(message), sys.argv[1:]))
