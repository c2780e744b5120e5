"""The same work on cairnfs, local disk, SeaweedFS, rclone and s3fs, each mounted twice."""
