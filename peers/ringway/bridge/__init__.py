"""What `ringway.asyncio` and `ringway.sync` are made of.

The peer is the ordinary one, run by Trio on a thread of its own, so nothing that the program does
holds up its links or leases. Whatever takes more than one call to it is written once, as `Steps`,
which one module awaits and the other blocks on.

An event changes hands on the program's thread, in one move between two waits. So a wait that is
cancelled has neither taken an event nor given one.

Python runs a signal's handler only at a call or at the end of a loop's turn. The program's thread
has neither while it holds a lock, so that Ctrl-C splits no move, and a handler can use the peer.

    the thread   engine, steps, bell, loop (the only part that knows asyncio)
    events       outbox, chute, tray, tap, fetching, letters
    calls        handlers
    the API      handles, mirror
"""
