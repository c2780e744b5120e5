"""Making a database, a store or a source ready for use, and upgrading the schema."""
