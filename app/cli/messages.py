"""Exit statuses, and the one line that a failure gets."""

import logging
import sys

from cabinbench.core.secrets import redact_message
from cabinbench.core.text import safe_text

FAILED, BAD_INPUT, INCONCLUSIVE, INTERRUPTED = 1, 2, 3, 130


def printable(text: object) -> str:
    """The text with its control characters spelt out, so a file name can't upset the terminal."""
    return "".join(c if c.isprintable() else _spelt_out(c) for c in str(text))


def _spelt_out(character: str) -> str:
    is_stray_byte = "\udc80" <= character <= "\udcff"  # of a file name that isn't UTF-8
    return safe_text(character) if is_stray_byte else ascii(character)[1:-1]


class NoticeHandler(logging.Handler):
    """Shows what the library logs, such as why an engine is being rebuilt."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "note: " if record.levelno > logging.INFO else ""
        print(f"{prefix}{_one_safe_line(record.getMessage())}", file=sys.stderr)


def complain(error: object) -> None:
    """Print an error as one line on standard error, without any password that it holds."""
    print(f"error: {_one_safe_line(error)}", file=sys.stderr)


def _one_safe_line(message: object) -> str:
    return printable(redact_message(str(message), sys.argv[1:]))
