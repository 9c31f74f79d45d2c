"""Reaching peers through NATs, and keeping a link alive when its path changes.

A peer that cannot be dialled is first reached through a host (`forwarding`). The two peers then try
for a direct path (`hole_punch`), and the link moves to any path that proves better (`migration`).
A host that only we cannot reach is reached in the same way (`detour`). `dial_back` shows a host
whether strangers can reach it.
"""
