"""`ringway kv add`."""

import dataclasses
import itertools
import re

import click

from ringway.store.names import check_bucket, check_key
from ringway_tools.cli.common import terminal
from ringway_tools.cli.kv.scope import DEFAULT_BUCKET, Scope, scope_options

_OPTION = re.compile(r"--?[^\W\d][\w-]*")


class _TakesNegativeNumbers(click.Command):
    """Click lets -5 through only along with every mistyped option, so those are refused here."""

    ignore_unknown_options = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {name for each in self.get_params(ctx) for name in each.opts}
        for word in itertools.takewhile("--".__ne__, () if ctx.resilient_parsing else args):
            if (option := _OPTION.match(word)) and option[0] not in known:
                raise click.NoSuchOption(option[0], ctx=ctx)
        return super().parse_args(ctx, args)


@click.command(cls=_TakesNegativeNumbers)
@click.argument("names", nargs=-1, metavar="[BUCKET] KEY")
@click.argument("amount", type=int, metavar="N")
@scope_options
def add(names: tuple[str, ...], amount: int, scope: Scope) -> None:
    """Add N, which may be negative, to a counter, and print the total.

    A counter starts at 0. Its bucket is consistent, and is made so if it does not exist yet.
    """
    if len(names) not in (1, 2):
        raise click.UsageError("give KEY N, or BUCKET KEY N")
    *bucket, key = names
    if bucket and scope.bucket not in (DEFAULT_BUCKET, *bucket):
        raise click.UsageError(f"two buckets are named: {bucket[0]!r}, and --bucket {scope.bucket}")
    if bucket:
        scope = dataclasses.replace(scope, bucket=check_bucket(bucket[0]))
    check_key(key)
    total = scope.with_bucket(lambda counters: counters.add(key, amount))
    if scope.json:
        terminal.show_json({"bucket": scope.bucket, "key": key, "total": total})
    else:
        terminal.show(str(total))
