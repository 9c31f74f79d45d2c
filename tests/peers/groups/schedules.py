"""Random schedules for the pure core: `python -m tests.peers.groups.schedules FIRST LAST`.

Each step sends, moves one message, breaks a channel, shows a member the roster, takes a report to
the hosts, admits a peer or removes a member. A removed member keeps running until it sees a roster.
"""

import sys
from collections import defaultdict, deque
from random import Random

from ringway import Message
from ringway.groups import ORDERS
from ringway.groups.core.member import Member
from ringway.groups.core.messages import Cast, Roster, Seat, Terms
from ringway.groups.core.views import Views
from ringway.groups.inbox import view_of
from ringway.testing.synchrony import SynchronyHistory
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact

STEPS = 400
LARGE = 300_000  # bytes, so that a few values fill a window


class Schedule:
    def __init__(self, seed):
        self.random, self.history = Random(seed), SynchronyHistory()
        self.is_safe = seed % 3 == 0
        self.hosts = Views(Roster(terms=Terms(safe=self.is_safe)), {})
        self.stays, self.members = {}, {}  # by token
        self.channels = defaultdict(deque)  # by sender and receiver
        self.speeds = defaultdict(lambda: self.random.choice([0.02, 1, 1]))
        self.reports = deque()
        self.values = {}  # the stay and the index, by identity

    def run(self):
        for _ in range(self.random.randint(3, 6)):
            self.join()
        self.calm()
        steps = {self.send: 20, self.move: 60, self.see: 8, self.report: 8, self.reconnect: 1}
        steps |= {self.join: 0.5, self.remove: 1}
        for step in self.random.choices(list(steps), list(steps.values()), k=STEPS):
            step()
        self.calm()
        faults = self.history.faults(settled=True)
        return faults + [("stuck", "the view is still changing")] * self.hosts.roster.is_changing

    def calm(self):
        for _ in range(20):
            for token in list(self.stays):
                self.see(token)
            for token in self.members:
                self.advance(token, has_room=True)
            while self.reports:
                self.report()
            for channel in list(self.channels):
                while self.move(channel):
                    pass

    def join(self):
        number = len(self.history.stays) + 1
        token, peer = number.to_bytes(8), Id(number << 224)
        self.stays[token] = self.history.begin("g", peer, is_safe=self.is_safe)
        self.hosts.join(Seat(token, Contact(peer, ()), "", has_state=False), None, 0)
        self.hosts.review(0, 0)

    def remove(self):
        """Often the sequencer, and often two at once."""
        for _ in range(self.random.choice([1, 2])):
            if len(seats := self.hosts.roster.seats) > 2:
                self.hosts.remove(self.random.choice([seats[0], self.random.choice(seats)]).token)
        self.hosts.review(0, 0)

    def send(self):
        if self.members:
            token, order = self.random.choice(list(self.members)), self.random.choice(ORDERS)
            sent = self.history.on_send(self.stays[token], order)
            value = bytes(self.random.choice([8] * 9 + [LARGE]))
            self.values[id(value)] = sent, value
            self.members[token].send(order, value)
            if self.random.random() < 0.8:
                self.advance(token)

    def move(self, channel=None):
        if not channel and (busy := [each for each, queue in self.channels.items() if queue]):
            (channel,) = self.random.choices(busy, [self.speeds[each] for each in busy])
        if not (channel and (queue := self.channels[channel])):
            return False
        source, member = channel[0], self.members.get(channel[1])
        if not member or member.roster.view < queue[0].view:
            return False
        member.on_message(source, queue.popleft())
        self.advance(member.token)
        return True

    def reconnect(self):
        if self.channels:
            source, to = channel = self.random.choice(list(self.channels))
            if (member := self.members.get(source)) and to in member.ranks:
                self.channels[channel] = deque(member.multicast.repeat_for(member.ranks[to]))

    def see(self, token=None):
        token, roster = token or self.random.choice(list(self.stays)), self.hosts.roster
        if token not in self.hosts.standings:
            self.stays.pop(token).is_open = False
            self.members.pop(token, None)
            for channel in [each for each in self.channels if token in each]:
                del self.channels[channel]
        elif token in self.members:
            self.members[token].on_roster(roster)
            self.advance(token)
        elif any(seat.token == token for seat in roster.members):
            self.members[token], self.stays[token].is_open = Member(token, roster), True
            self.advance(token)

    def report(self):
        if self.reports:
            self.reports.rotate(self.random.randrange(len(self.reports)))
            token, view, held = self.reports.popleft()
            if token in self.hosts.standings:
                self.hosts.report(token, view, held)
                self.hosts.review(0, 0)

    def advance(self, token, has_room=False):
        member, stay, chance = self.members[token], self.stays[token], self.random.random
        member.advance(
            has_room=has_room or chance() < 0.9, acknowledge_all=has_room or chance() < 0.3
        )
        seats = member.roster.members
        for rank, message in member.multicast.take_outgoing():
            for seat in seats if rank is None else [seats[rank]]:
                if seat.token != token and seat.token in self.stays:
                    self.channels[token, seat.token].append(message)
        for item in member.take_deliveries():
            if not isinstance(item, Cast):
                self.history.on_view(stay, view_of(item))
                continue
            for value in item.values:
                sent, _ = self.values[id(value)]
                message = Message(stay.view.members[item.sender], None, stay.view, item.order)
                self.history.on_message(stay, message, sent.sender.number, sent.index)
        if (
            member.report
            and (report := (token, member.roster.view, member.report)) not in self.reports
        ):
            self.reports.append(report)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        if faults := Schedule(seed).run():
            sys.exit(f"seed {seed}: {faults[:3]}")
