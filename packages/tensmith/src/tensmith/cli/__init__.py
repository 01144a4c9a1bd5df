"""The `tensmith` command."""
