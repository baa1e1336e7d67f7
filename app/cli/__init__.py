"""The command line. Heavy libraries are imported inside each command, so `--help` is quick."""

import io
import logging
import os
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from cabinbench import __version__
from cabinbench.cli.messages import BAD_INPUT, INTERRUPTED, NoticeHandler, complain
from cabinbench.cli.options import app
from cabinbench.core.errors import CabinbenchError, cause_of

# Importing a module adds its commands, in the order that `--help` shows them.
for _name in (
    "init_command",
    "commands",
    "export_commands",
    "doctor_command",
    "train_command",
    "run_command",
    "stream_commands",
    "timing_commands",
    "layers_command",
):
    import_module(f"cabinbench.cli.{_name}")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cabinbench {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Export, attack and time a video classifier, as the engine that will ship."""


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    logging.getLogger("cabinbench").handlers = [NoticeHandler()]
    logging.getLogger("cabinbench").setLevel(logging.INFO)
    try:
        status = app(list(arguments) or ["--help"], prog_name="cabinbench", standalone_mode=False)
    except typer.TyperException as error:
        complain(error.format_message())
    except CabinbenchError as error:
        if os.environ.get("CABINBENCH_TRACEBACK"):
            raise
        complain(error)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error)
    except ImportError as error:
        complain(f"a library is wrongly installed ({cause_of(error)}); run: cabinbench doctor")
    except UnicodeEncodeError as error:
        complain(f"{error.object[:80]!a} can't be written in {error.encoding}; use a UTF-8 locale")
    except MemoryError:
        complain("out of memory")
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    else:
        return int(status or 0)
    return BAD_INPUT


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    if any(thread.name == "cabinbench" for thread in threading.enumerate()):
        sys.stdout.flush()
        os._exit(status)  # one is hung inside a library, which would hang or crash a normal exit
    sys.exit(status)
