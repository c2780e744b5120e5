"""What the schema's owner does: the embedded server, dumps, loads and health checks."""
