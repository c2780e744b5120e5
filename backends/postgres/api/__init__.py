"""Typed calls to the `api_*` functions, by subject."""
