"""A real S3 server on loopback: MinIO, from the PATH or from the environment in which `.ci/run` installs it."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.studies import wait_until

MINIO = shutil.which("minio", path=os.pathsep.join([*os.get_exec_path(), str(Path(sys.prefix, "minio", "bin"))]))


def free_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return unused.getsockname()[1]


class S3Server:
    def __init__(self, folder):
        import botocore.session

        self._folder, self._address = folder, f"127.0.0.1:{free_port()}"
        self.endpoint = f"http://{self._address}"
        # The tests look at the bucket through this client, which shares no code with cvrunner's mirror.
        self.client = botocore.session.Session().create_client("s3", endpoint_url=self.endpoint)

    def start(self):
        settings = {
            "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
            **dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off"),
            "MINIO_CI_CD": "on",  # or it reserves gigabytes of memory
            "HOME": str(self._folder),
        }
        command = [MINIO, "server", "--quiet", "--address", self._address, self._folder / "objects"]
        self._process = subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(self._answers, 60)

    def _answers(self):
        assert self._process.poll() is None, "MinIO did not start"
        with suppress(Exception):
            return self.client.list_buckets()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def ensure_running(self):
        if self._process.poll() is not None:
            self.start()


class Bucket:
    def __init__(self, server):
        self.name, self._client = f"study-{secrets.token_hex(4)}", server.client
        self._client.create_bucket(Bucket=self.name)

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, content):
        self._client.put_object(Bucket=self.name, Key=key, Body=content)

    def put_folder(self, prefix, folder):
        for path in filter(Path.is_file, folder.rglob("*")):
            self.put(f"{prefix}/{path.relative_to(folder).as_posix()}", path.read_bytes())
        return self / prefix

    def get(self, key):
        return self._client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self._client.delete_object(Bucket=self.name, Key=key)

    def keys(self, prefix=""):
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [each["Key"].removeprefix(prefix) for page in pages for each in page.get("Contents", ())]

    def get_folder(self, prefix, folder):
        for key in self.keys(f"{prefix}/"):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(self.get(f"{prefix}/{key}"))
        return folder

    def let_anyone(self, *actions):
        resources = [f"arn:aws:s3:::{self.name}", f"arn:aws:s3:::{self.name}/*"]
        rule = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": [f"s3:{each}" for each in actions],
            "Resource": resources,
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        self._client.put_bucket_policy(Bucket=self.name, Policy=policy)
