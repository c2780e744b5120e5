"""The operating system: durable files, locks, keys, cgroups, bubblewrap and conda packages."""
