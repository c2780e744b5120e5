"""Validating and sending commits, and grouping them into the saves that the log shows."""
