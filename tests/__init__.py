"""Tests, laid out like the source. They use real servers and real mounts."""
