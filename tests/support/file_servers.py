"""File servers on loopback: a web server that can be told to fail, and real S3, HTTPS and SFTP ones."""

import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.support.programs import Program


class WebServer:
    """Answers each path from `pages`: with bytes, with a function of the handler, or with a list of those.

    A list gives its answers to GET in turn, and then goes on giving the last. `requests` records each.
    """

    def __init__(self, tls=None):
        self.pages, self.requests = {}, []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def fetched(self):
        """The path of each GET."""
        return [urlsplit(path).path for method, path, _ in self.requests if method == "GET"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        owner = self.server.owner
        owner.requests.append((self.command, self.path, self.headers))
        page = owner.pages.get(unquote(urlsplit(self.path).path), lambda it: it.reply(status=404))
        if isinstance(page, list):
            page = page.pop(0) if len(page) > 1 and self.command == "GET" else page[0]
        return page(self) if callable(page) else self.reply(page)

    do_HEAD = do_GET

    def reply(self, body=b"", status=200, **headers):
        """Send one response and close the connection. `headers` have _ for -, and None leaves one out."""
        self.send_response(status)
        for name, value in ({"Content_Length": len(body), "Connection": "close"} | headers).items():
            if value is not None:
                self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class _FileServer(Program):
    """`files` is the folder that it serves."""

    def __init__(self):
        super().__init__()
        self.files = self.folder / "files"
        self.files.mkdir()

    def put(self, name, content):
        path = self.files / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def _answers(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0


class S3(_FileServer):
    """MinIO, with the bucket `exports`. `variables` lead a client to it, and to nothing else."""

    home_variable = "ETL_MINIO_HOME"
    url = "s3://exports"

    def __init__(self):
        super().__init__()
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "test-user",
            "AWS_SECRET_ACCESS_KEY": "test-password",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def _start(self):
        import botocore.config
        import botocore.session

        self._how["env"] |= {
            "MINIO_ROOT_USER": "test-user",
            "MINIO_ROOT_PASSWORD": "test-password",
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        self._serve([self.home / "bin/minio", "server", self.files, "--address", f"127.0.0.1:{self.port}"])
        self.client = botocore.session.Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=self.variables["AWS_ENDPOINT_URL"],
            aws_access_key_id="test-user",
            aws_secret_access_key="test-password",
            # It answers 503 until it is ready.
            config=botocore.config.Config(
                signature_version="s3v4", retries={"max_attempts": 10}, defaults_mode="legacy"
            ),
        )
        self.client.create_bucket(Bucket="exports")

    def put(self, name, content):
        self.client.put_object(Bucket="exports", Key=name, Body=content)


class Https(_FileServer):
    """rclone's web server, which lists its folders. `variables` make a client trust its certificate."""

    home_variable = "ETL_RCLONE_HOME"

    def __init__(self):
        super().__init__()
        self.url = f"https://127.0.0.1:{self.port}"
        self.variables = {"SSL_CERT_FILE": str(self.folder / "authority.pem")}

    def _start(self):
        import trustme

        authority, certificate = trustme.CA(), self.folder / "server.pem"
        authority.cert_pem.write_to_path(self.variables["SSL_CERT_FILE"])
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
        self._serve([*_rclone(self, "http"), "--cert", certificate, "--key", certificate])


class Sftp(_FileServer):
    """rclone's SFTP server. `variables` give a client a home whose known_hosts has its key."""

    home_variable = "ETL_RCLONE_HOME"

    def __init__(self):
        super().__init__()
        self.url = f"sftp://reader:test%2Fpassword@127.0.0.1:{self.port}"
        self.variables = {"HOME": str(self.folder), "SSH_AUTH_SOCK": ""}

    def _start(self):
        import asyncssh

        key = asyncssh.generate_private_key("ssh-ed25519")
        key.write_private_key(self.folder / "key")
        (self.folder / ".ssh").mkdir()
        known = f"[127.0.0.1]:{self.port} {key.export_public_key().decode()}"
        (self.folder / ".ssh/known_hosts").write_text(known)
        login = ["--user", "reader", "--pass", "test/password"]
        self._serve([*_rclone(self, "sftp"), "--key", self.folder / "key", *login])


def _rclone(server, protocol):
    listening = ["--addr", f"127.0.0.1:{server.port}", "--dir-cache-time", "0s"]
    return [server.home / "bin/rclone", "serve", protocol, server.files, *listening]
