"""The sandbox of `mountctl run`."""
