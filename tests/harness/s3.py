"""A moto S3 server, and the settings that keep every AWS client on loopback."""

import os
import sys
import uuid

from tests.harness.processes import Process, free_port, is_listening

DUMMY_AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def isolate_environment():
    """Drop the user's own settings, so that no test reaches a real account or cluster."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "TIERLOG_"))]:
        del os.environ[name]
    os.environ.update(DUMMY_AWS)
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{free_port()}"
    # Without a cache, each child process would compile every module that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


class S3Server(Process):
    """Keeps its objects in memory: to make an outage, pause it rather than kill it."""

    def __init__(self, folder):
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.settings = {**DUMMY_AWS, "AWS_ENDPOINT_URL": self.endpoint}
        command = [sys.executable, "-P", "-m", "moto.server", "-H", "127.0.0.1", "-p", self.port]
        super().__init__(command, folder / "moto.log", self.settings)

    def start(self):
        super().start()
        self.wait_until(lambda: is_listening(self.port))
        return self

    def client(self):
        import boto3

        return boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            region_name=DUMMY_AWS["AWS_REGION"],
            aws_access_key_id=DUMMY_AWS["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=DUMMY_AWS["AWS_SECRET_ACCESS_KEY"],
        )

    def new_store(self):
        """The URL of a prefix in a new bucket."""
        bucket = f"tierlog-{uuid.uuid4().hex[:12]}"
        self.client().create_bucket(Bucket=bucket)
        return f"s3://{bucket}/cold"
