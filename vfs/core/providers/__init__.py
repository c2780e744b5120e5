"""The core's side of sources: their log, what an agent knows of them, and what its view hides there."""
