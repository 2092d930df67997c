"""The studies of FELIS+ that are not cells of a table."""
