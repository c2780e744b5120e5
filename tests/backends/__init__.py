"""Tests of the outside systems, each against the real thing."""
