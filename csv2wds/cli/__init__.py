"""The `csv2wds` command: arguments and display. Heavy imports wait until a command runs, and torch is never one."""

import logging
import os
import sys
from typing import Any

import click

from csv2wds import kernels
from csv2wds.cli.convert import convert
from csv2wds.cli.index import index
from csv2wds.cli.inspect import export, head, info, plan, verify
from csv2wds.errors import Error, UsageError


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"notice: {record.getMessage()}", file=sys.stderr)  # A progress bar may have replaced sys.stderr.


class _Commands(click.Group):
    """Prints logged notices while a command runs, and turns its errors into a message and an exit code."""

    def invoke(self, context: click.Context) -> Any:
        log, notices = logging.getLogger("csv2wds"), _NoticeHandler(logging.WARNING)
        log.addHandler(notices)
        try:
            result = super().invoke(context)
            sys.stdout.flush()
            return result
        except BrokenPipeError:  # As in `csv2wds export ... | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            context.exit(0)
        except (Error, OSError) as error:
            click.echo(f"error: {error}", err=True)
            context.exit(2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            context.exit(130)
        finally:
            log.removeHandler(notices)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)  # in the order given, which click would sort


@click.group(
    "csv2wds",
    cls=_Commands,
    commands=[convert, index, info, head, export, verify, plan],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="csv2wds", message=f"%(prog)s, version %(version)s\nwith {kernels.describe()}")
def main() -> None:
    """Pack CSV files into WebDataset shards for multi-GPU training.

    A URL is a folder, http(s)://, s3://, gs://, az:// or hf://. Keys and endpoints come from each store's usual
    variables and profiles, such as AWS_*.
    """
