"""A host's part in the store: holding shards, answering for them, and keeping them replicated."""

from ringway.store.hosting.bulletin import Bulletin, Posting
from ringway.store.hosting.primary import AGEING, PrimaryShard, age_of
from ringway.store.hosting.server import StoreServer, open_server

__all__ = ["AGEING", "Bulletin", "Posting", "PrimaryShard", "StoreServer", "age_of", "open_server"]
