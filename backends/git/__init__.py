"""Git's own formats: writing a repository, and reading its objects and indexes."""
