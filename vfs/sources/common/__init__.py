"""What every kind of source is built on: its settings, its connections, its nodes and its open files."""
