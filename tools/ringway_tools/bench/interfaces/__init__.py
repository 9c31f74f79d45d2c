"""`ringway bench interfaces`: every feature through every interface, small and large.

A feature (`features`) is written once, against a `Client`. Each interface implements that client
as its own users would: `python`, `command` and `gateway`. An interface that is slow at one feature
then shows beside the other interfaces, and a slow feature shows beside the other features.
"""
