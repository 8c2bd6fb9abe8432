"""Files, tables, folders, the cache and the console."""
