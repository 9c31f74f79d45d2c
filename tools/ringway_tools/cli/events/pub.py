"""`ringway pub`: one event from the command line, or an event for each record of a file."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal, NoReturn, TypeVar, get_args

import click
import trio

from ringway import Advertisement, BadInput, Denied, NotStored, Peer, Unavailable
from ringway.pubsub.hooks import check_delay
from ringway_overlay.tasks import open_background
from ringway_tools.arguments import duration
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import Target, json_option, network_options, positive
from ringway_tools.cli.common.running import run
from ringway_tools.cli.events.files import read_events
from ringway_tools.cli.events.files.options import Format, JsonPath, Layout, Options
from ringway_tools.cli.events.files.text import Batch
from ringway_tools.cli.events.ids import Ids
from ringway_tools.cli.events.subject_template import SubjectTemplate

T = TypeVar("T")

Wait = Literal["received", "delivered", "stored", "live"]

_EVENTS_AT_ONCE = 1024
_FLUSH_INTERVAL = 0.1  # seconds, in which far less is published than the peer can queue
_MAX_CATCH_UP = 0.1  # seconds' worth of events that --rate lets out at once, after a pause


def _encoding(name: str) -> str:
    try:
        "\n".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding, like cp1252 or utf-16") from None
    return name


def _delimiter(text: str) -> str:
    if text in ("tab", "\\t"):
        return "\t"
    if len(text) != 1 or text in '"\r\n ':
        raise ValueError(f"{text!r} is not one character, like ';', or the word tab")
    return text


@click.command()
@click.argument("subject")
@click.argument("pairs", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--data", default="", metavar="TEXT", help="An opaque payload, unseen by filters.")
@click.option(
    "--file",
    type=click.File("rb"),
    metavar="F|-",
    help="JSON Lines, JSON, GeoJSON, CSV or TSV: an event for each object, feature or row.",
)
@click.option(
    "--format",
    type=click.Choice(get_args(Format)),
    help="Of the file [default: by its name and its start]",
)
@click.option("--encoding", type=_encoding, default="utf-8", metavar="E", help="Of the file.")
@click.option(
    "--at", type=JsonPath.parse, metavar="PATH", help="The array in a JSON file, as in data.items."
)
@click.option("--delimiter", type=_delimiter, metavar="C", help="Between a table's cells.")
@click.option(
    "--header", type=click.IntRange(1), metavar="LINE", help="The line that names the columns."
)
@click.option("--decimal", type=click.Choice([".", ","]), help="A table's decimal mark.")
@click.option("--text", multiple=True, metavar="COLUMN", help="Send this column as text.")
@click.option("--rate", type=positive, metavar="R", help="At most so many events a second.")
@click.option(
    "--retain", is_flag=True, help="Keep each subject's last event for later subscribers."
)
@click.option(
    "--wait",
    type=click.Choice(get_args(Wait)),
    default="received",
    show_default=True,
    help="End once the events are stored and with the subscribers' peers; also taken by their "
    "programs; only stored, failing if nothing keeps one; or only with the subscribers' peers.",
)
@click.option("--id", metavar="I", help="Streams and mailboxes store an event of this id once.")
@click.option(
    "--id-from",
    multiple=True,
    metavar="FIELD",
    help="Take each event's id from this field, so that a file can be sent again.",
)
@click.option(
    "--delay",
    type=duration,
    default=0.0,
    metavar="T",
    help="Mailboxes hold the events back so long.",
)
@click.option(
    "--slow",
    type=click.Choice(["wait", "skip"]),
    help="Wait for a subscriber that falls far behind, or skip it [default: wait 10 s, then skip]",
)
@json_option
@network_options
def pub(
    subject: str,
    pairs: tuple[str, ...],
    data: str,
    file: BinaryIO | None,
    format: Format | None,
    encoding: str,
    at: JsonPath | None,
    delimiter: str | None,
    header: int | None,
    decimal: str | None,
    text: tuple[str, ...],
    rate: float | None,
    retain: bool,
    wait: Wait,
    id: str | None,
    id_from: tuple[str, ...],
    delay: float,
    slow: Literal["wait", "skip"] | None,
    json: bool,
    target: Target,
) -> None:
    """Publish an event on SUBJECT, or one for each object or row of a file.

    A VALUE is JSON where it parses as JSON, and text otherwise. {name} in SUBJECT is filled from
    each event's attributes. The command ends once subscribers, streams and mailboxes have its
    events.
    """
    template, fixed = SubjectTemplate(subject), _parse_pairs(pairs)
    if isinstance(_parse_value(data), dict | list):
        _note("filters cannot see into --data; give attributes as NAME=VALUE")
    options = Options(format, encoding, at, Layout(delimiter, header, decimal, text))
    ids = Ids(id, id_from)
    check_delay(delay)  # or the file's first line would get the blame
    if file:
        ids.check_for_file(fixed)
    else:
        if options != Options():
            raise BadInput("--format, --at and the options for tables need --file")
        template.fill(fixed)
        ids.of(fixed)

    async def main() -> None:
        async with (
            target.open_peer() as peer,
            peer.advertise(template.pattern, slow=slow) if slow else nullcontext(peer) as publisher,
        ):
            sender = _Sender(
                peer, publisher, template, fixed, os.fsencode(data), ids, rate, retain, delay, wait
            )
            try:
                await (sender.send_file(file, options) if file else sender.send([{}]))
                await peer.flush(wait=wait)
            except trio.Cancelled:
                terminal.say(f"interrupted: {_totals(peer)}")
                raise
            except (Unavailable, NotStored) as error:
                error.add_note(f"so far: {_totals(peer)}")
                raise
        if json:
            terminal.show_json(_totals_as_fields(peer))
        else:
            terminal.say(_totals(peer))

    run(main)


@dataclass
class _Sender:
    """Fills in each event's subject and fixed attributes, and publishes it at the given rate."""

    peer: Peer
    publisher: Peer | Advertisement
    template: SubjectTemplate
    fixed: dict[str, Any]
    data: bytes
    ids: Ids
    rate: float | None
    retain: bool
    delay: float
    wait: Wait
    _sent: int = 0  # events, in the lists that were published whole
    _next: float = 0.0  # when the rate allows another event

    async def send(self, objects: Sequence[dict[str, Any]]) -> None:
        """If an object is refused, the objects before it have been published."""
        if self.fixed:
            objects = [_overlaid(attributes, self.fixed) for attributes in objects]
        ids = map(self.ids.of, objects)
        events = zip(self.template.fill_all(objects), objects, itertools.repeat(self.data))
        if not self.rate:
            for some in _in_lists(events):
                its_ids = itertools.islice(ids, len(some)) if self.ids.are_wanted else None
                await self.publisher.publish_many(
                    some, retain=self.retain, ids=its_ids, delay=self.delay
                )
            return
        for event, id in zip(events, ids, strict=True):
            await trio.sleep_until(self._next)
            await self.publisher.publish(*event, retain=self.retain, id=id, delay=self.delay)
            now = trio.current_time()
            self._next = max(self._next or now, now - _MAX_CATCH_UP) + 1 / self.rate

    async def send_file(self, file: BinaryIO, options: Options) -> None:
        batches = read_events(file, options, _note)

        def read() -> Batch | None:
            return next(batches, None)

        quiet = nullcontext(lambda _: None)
        try:
            with quiet if file.isatty() else terminal.progress("publishing") as update:
                async with open_background() as nursery:
                    if self.wait in ("stored", "live"):
                        nursery.start_soon(self._keep_flushing)
                    while batch := await trio.to_thread.run_sync(read, abandon_on_cancel=True):
                        await self._send_lines(batch)
                        update(f"published {terminal.count(self._sent, 'event')}")
        except NotStored:
            raise
        except (BadInput, Denied) as error:
            with suppress(NotStored):  # which would hide the first error
                await self.peer.flush(wait=self.wait)
            published = terminal.count(self.peer.statistics().events_published, "event")
            error.add_note(f"{published} went out before that")
            raise

    async def _keep_flushing(self) -> NoReturn:
        """A flush tells the peer which side is not waited for, so that this side holds nothing up.

        It also finds an event that nothing stores long before a large file or a pipe has ended.
        """
        while True:
            await trio.sleep(_FLUSH_INTERVAL)
            await self.peer.flush(wait=self.wait)

    async def _send_lines(self, batch: Batch) -> None:
        for numbered in _in_lists(batch):
            try:
                await self.send([attributes for _, attributes in numbered])
            except (BadInput, Denied) as error:
                line, _ = numbered[self.peer.statistics().events_published - self._sent]
                kind = Denied if isinstance(error, Denied) else BadInput
                raise kind(f"line {line}: {error}") from None
            self._sent += len(numbered)


def _in_lists(items: Iterable[T]) -> Iterator[list[T]]:
    """Lists are the fastest to publish. The items before an error come first, and then it rises."""
    items = iter(items)
    while True:
        some: list[T] = []
        try:
            some += itertools.islice(items, _EVENTS_AT_ONCE)
        except BadInput:
            yield some
            raise
        if not some:
            return
        yield some


def _note(message: str) -> None:
    terminal.say(f"note: {message}")


def _totals(peer: Peer) -> str:
    totals, count = peer.statistics(), terminal.count
    subscribers = count(totals.subscribers_reached, "subscriber")
    parts = [
        f"published {count(totals.events_published, 'event')}",
        f"delivered {totals.events_delivered:,} to {subscribers}",
    ]
    streams, mailboxes = totals.streams_reached, totals.mailboxes_reached
    places = [count(streams, "stream")] if streams else []
    places += [count(mailboxes, "mailbox", "mailboxes")] if mailboxes else []
    if places:
        parts.append(f"stored {totals.events_stored:,} in {' and '.join(places)}")
    if totals.events_repeated:
        parts.append(f"passed over {count(totals.events_repeated, 'repeat')} of an id")
    return "; ".join(parts)


def _totals_as_fields(peer: Peer) -> dict[str, int]:
    totals = peer.statistics()
    return {
        "published": totals.events_published,
        "delivered": totals.events_delivered,
        "subscribers": totals.subscribers_reached,
        "stored": totals.events_stored,
        "streams": totals.streams_reached,
        "mailboxes": totals.mailboxes_reached,
        "repeated": totals.events_repeated,
    }


def _parse_pairs(pairs: tuple[str, ...]) -> dict[str, Any]:
    """The attributes that were given as NAME=VALUE."""
    attributes: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not name or not equals:
            raise BadInput(f"{pair!r} is not NAME=VALUE; a payload goes in --data")
        # Filters read `a.b` as a path, so it must make one.
        *parents, last = name.split(".")
        mapping: Any = attributes
        for parent in parents:
            mapping = mapping.setdefault(parent, {}) if isinstance(mapping, dict) else None
        if not isinstance(mapping, dict) or last in mapping:
            raise BadInput(f"the attribute {name!r} is given twice")
        mapping[last] = _parse_value(text)
    return attributes


def _overlaid(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """`at.depth=3` leaves the rest of `at` as it was."""
    both = [k for k in over if isinstance(over[k], dict) and isinstance(under.get(k), dict)]
    return under | over | {name: _overlaid(under[name], over[name]) for name in both}


def _parse_value(text: str) -> Any:
    def not_json(constant: str) -> NoReturn:
        raise ValueError(constant)

    try:
        return json.loads(text, parse_constant=not_json)
    except (ValueError, RecursionError):
        return text
