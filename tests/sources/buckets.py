"""A bucket as its other clients see it."""

import secrets

from tests.site import shell

ALL = ("--writable", "--allow-delete")


class Remote:
    """A prefix, as another client of the bucket sees it."""

    def __init__(self, client, bucket, endpoint):
        self.client, self.bucket, self.prefix = client, bucket, f"{secrets.token_hex(4)}/"
        self.url = f"s3://{bucket}/{self.prefix}?endpoint={endpoint}&region=us-east-1"

    def at(self, key):
        return {"Bucket": self.bucket, "Key": self.prefix + key}

    def put(self, key, data=b"", **headers):
        self.client.put_object(**self.at(key), Body=data, **headers)

    def head(self, key):
        return self.client.head_object(**self.at(key))

    def tags(self, key):
        return {tag["Key"]: tag["Value"] for tag in self.client.get_object_tagging(**self.at(key))["TagSet"]}

    def get(self, key):
        return self.client.get_object(**self.at(key))["Body"].read()

    def everything(self):
        listed = self.client.list_objects_v2(Bucket=self.bucket, Prefix=self.prefix).get("Contents", [])
        return {key: self.get(key) for key in (item["Key"].removeprefix(self.prefix) for item in listed)}


def run(script, folder, **options):
    return shell('timeout 20 bash -ec "$SCRIPT"', SCRIPT=script, M=folder, **options)
