"""How peers reach each other. Nothing here knows of events or buckets."""
