"""Postgres: the schema and its functions, typed calls to them, and the embedded server.

Import from its modules. Nothing is gathered here, since importing psycopg takes a quarter of a second.
"""
