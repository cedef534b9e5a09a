"""What lies in Redis and how to reach it: connections, keys, index kinds and the catalog."""
