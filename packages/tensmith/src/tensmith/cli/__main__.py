"""`python -m tensmith.cli` is the `tensmith` command."""

from tensmith.cli.app import main

main()
