"""Everything that measures the library. README.md lists the commands."""
