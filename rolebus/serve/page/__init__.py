"""A run as a web page and as JSON. It needs no server, so `rolebus show --html` works without an extra."""
