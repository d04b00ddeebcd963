"""Web pages to clean token shards."""
