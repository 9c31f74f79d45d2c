"""Making a link, in three datagrams: HELLO, WELCOME and FINISH.

`noise` agrees on keys, and `payload` proves inside it who each peer is. `initiator` and `responder`
are the two sides, with their retries, cookies and limits.
"""
