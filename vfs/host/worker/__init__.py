"""The background process that runs workflows, schedules, git scans and the indexer."""
