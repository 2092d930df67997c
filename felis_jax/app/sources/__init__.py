"""Tables, folders and media coming in."""
