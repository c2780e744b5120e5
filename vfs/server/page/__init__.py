"""The page for people: HTML made on the server from what a `Client` answers. It has no rules of its own."""
