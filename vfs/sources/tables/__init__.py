"""A database as files: a folder of rows for each table, whole tables, and queries."""
