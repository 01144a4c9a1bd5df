"""Readers, each of which makes an `importer.Program` of one kind of source."""
