"""Whole trees in bulk: import, export, export to git, and fsck."""
