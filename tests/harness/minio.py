"""A MinIO server. It is quick at ranged reads, and checks signatures and checksums."""

import urllib.request

from tests.harness.processes import program
from tests.harness.s3 import S3Server

USER = PASSWORD = "testing-minio"
"""MinIO wants eight characters or more."""


class MinioServer(S3Server):
    """Clients need its `settings` in their environment."""

    def __init__(self, folder):
        super().__init__(folder)
        self.settings |= {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": PASSWORD}
        self.log_path = folder / "minio.log"
        self.command = [
            *(program("minio"), "server", str(folder / "minio"), "--quiet"),
            *("--address", f"127.0.0.1:{self.port}", "--certs-dir", str(folder / "minio-certs")),
        ]
        self.env = {
            "MINIO_ROOT_USER": USER,
            "MINIO_ROOT_PASSWORD": PASSWORD,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }

    def start(self):
        super().start()
        self.wait_until(self._is_ready)
        return self

    def client(self):
        import boto3

        return boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            region_name=self.settings["AWS_REGION"],
            aws_access_key_id=USER,
            aws_secret_access_key=PASSWORD,
        )

    def _is_ready(self):
        with urllib.request.urlopen(f"{self.endpoint}/minio/health/cluster", timeout=5):
            return True
