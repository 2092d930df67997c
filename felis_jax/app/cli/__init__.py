"""The `felis` command, and what every command shares."""
