"""This machine's settings and processes: mounts, the worker, the server, sandboxes and services."""
