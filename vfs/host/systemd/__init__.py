"""Running under systemd: the units for this installation, and the embedded database as a service."""
