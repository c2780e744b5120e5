"""The REST API, with resumable uploads, incoming webhooks and shared links."""
