"""The command line. It only parses: each command is a module of `commands` that calls one workflow."""

import errno
import logging
from typing import Any

import click

import methylmark
from methylmark.plugins import load_member, member_names
from methylmark.schema import InputError, log

_COMMANDS = f"{__name__}.commands"


class _Commands(click.Group):
    """Loads a command when it is asked for, and turns what users can put right into a message."""

    def list_commands(self, context: click.Context) -> list[str]:
        return [_command_name(module) for module in member_names(_COMMANDS)]

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        modules = {_command_name(module): module for module in member_names(_COMMANDS)}
        return load_member(_COMMANDS, modules[name], what="command").command if name in modules else None

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except InputError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{where}{error.strerror or error}.") from error
        except MemoryError as error:
            raise click.ClickException("There is not enough memory. Use fewer --jobs, or a larger machine.") from error


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(f"Note: {record.getMessage()}", err=True)


def _command_name(module: str) -> str:
    return module.strip("_").replace("_", "-")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(methylmark.__version__, prog_name="methylmark")
@click.pass_context
def main(context: click.Context) -> None:
    """From omics files to a small biomarker panel, an honest estimate of its accuracy, and a frozen scorer.

    For research use only.
    """
    handler = _Notes()
    log.addHandler(handler)
    context.call_on_close(lambda: log.removeHandler(handler))
