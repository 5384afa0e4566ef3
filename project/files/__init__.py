"""The user's files: decoding, folders, tables, caches and submissions. No Lightning here."""
