"""A host's part in the store: holding shards, answering for them, and keeping them replicated.

server, context, protocol   the parts wired together, what they share, and their messages
batched_reads               answering the reads that callers run themselves
coordinator, replication    writes, and reads that need a copy or a view change; the other holders
views/, repair              moving a shard to the right hosts, and noticing that it must move
anti_entropy                making two hosts' replicas equal
everywhere_sync             keeping `everywhere` buckets in step, by gossip and anti-entropy
catalog                     buckets, written shards and retired hosts, from the root group
catalog_sync                bringing the catalog up to date, to be sure of an absence
catalog_writer              recording facts in it
built_in                    the hosts' own `everywhere` buckets, which need no root group
watch_server, uploads       serving watches, and clients' offline copies
admin                       health, recovery and retirement
removal                     removing a bucket, and dropping its replicas
stall_guard                 sending callers elsewhere while the disk is stalled
disk_quota, clock_check     the room that clients may fill; checking the clock after a restart
"""

from ringway.store.hosting.built_in import BuiltInBucket, KeyValue
from ringway.store.hosting.server import StoreServer, open_server

__all__ = ["BuiltInBucket", "KeyValue", "StoreServer", "open_server"]
