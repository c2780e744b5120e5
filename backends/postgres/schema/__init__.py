"""The tables, in `migrations/`, the SQL functions, in `functions/`, and installing both."""
