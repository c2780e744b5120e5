"""A bucket as a folder: one object for each file, as other clients of the bucket see it."""
