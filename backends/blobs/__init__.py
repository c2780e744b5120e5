"""Where blocks are stored: a local folder, or a bucket of any S3 server."""
