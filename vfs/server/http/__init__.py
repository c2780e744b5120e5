"""What REST, MCP and the page share: signing in, reading a request, and sending files, events and errors."""
