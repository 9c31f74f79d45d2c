"""The replicated store: buckets of keys, and sessions on them.

for a program   bucket, session, entry, health; watching/
asking          operations, store, past, tokens, hosts, lookout; offline/
answering       admission, desk, everywhere; hosting/
underneath      shard/
"""

from ringway.store.admin import Health, health, recover, retire
from ringway.store.bucket import Bucket
from ringway.store.client import StoreClient
from ringway.store.declaration import STORE_SERVICE
from ringway.store.entry import Conflict, Entry, Merge
from ringway.store.protocol import READ, WRITE, BucketHealth
from ringway.store.session import Session
from ringway.store.watching import Watch

__all__ = [
    "READ",
    "STORE_SERVICE",
    "WRITE",
    "Bucket",
    "BucketHealth",
    "Conflict",
    "Entry",
    "Health",
    "Merge",
    "Session",
    "StoreClient",
    "Watch",
    "health",
    "recover",
    "retire",
]
