"""Running the HTTP server as a process of this host."""
