"""Real servers for tests and benchmarks, installed from locked conda-forge packages."""
