"""A mock of the Hub's HTTP API on loopback, with revisions and injectable failures."""

import json
import re
import socket
import threading
import time
from dataclasses import dataclass, field
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

GATED = {"X-Error-Code": "GatedRepo"}
_API_PATH = re.compile(r"/api/(?:models|datasets)/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+)/?(.*))?")
_FILE_PATH = re.compile(r"/(?:datasets/)?([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


@dataclass
class Failure:
    """The response to the next `count` requests whose path matches `pattern`."""

    pattern: str
    status_code: int | None  # None closes the connection after `delay` seconds, with no response
    headers: dict = field(default_factory=dict)
    count: int = 1000
    delay: float = 0


class MockHub(ThreadingHTTPServer):
    """A running server at `url` that records the path of each request in `requests`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # (repository, revision or commit hash) -> (commit hash, files)
        self.failures, self.requests = [], []
        self.reported_sizes, self.truncated_files, self.file_headers = {}, set(), {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add_repository(self, name, directory, revision="main", extra_files=None):
        """Serve the files of `directory` and `extra_files`, and return the commit hash."""
        paths = [path for path in Path(directory).rglob("*") if path.is_file()]
        files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
        commit = sha1(f"{name}@{revision}".encode()).hexdigest()
        entry = commit, files | (extra_files or {})
        self.commits[name, revision] = self.commits[name, commit] = entry
        return commit

    def list_requested_files(self):
        return {match[3] for path in self.requests if (match := _FILE_PATH.fullmatch(path))}

    def stop(self):
        self.shutdown()
        self.server_close()


class HubRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        for failure in hub.failures:
            if failure.count and re.search(failure.pattern, path):
                failure.count -= 1
                threading.Event().wait(failure.delay)
                if failure.status_code is None:
                    return None
                return self.send_body(failure.status_code, failure.headers)
        if "xet-read-token" in path:
            token = {
                "X-Xet-Access-Token": "token",
                "X-Xet-Token-Expiration": int(time.time()) + 999,
            }
            return self.send_body(200, token | {"X-Xet-Cas-Url": f"{hub.url}/cas"}, b"{}")
        if match := _API_PATH.fullmatch(path):
            name, endpoint, revision, subpath = match.groups()
        elif match := _FILE_PATH.fullmatch(path):
            (name, revision, subpath), endpoint = match.groups(), "file"
        else:
            return self.send_body(404, {})
        if (name, revision or "main") not in hub.commits:
            error_code = "RevisionNotFound" if (name, "main") in hub.commits else "RepoNotFound"
            return self.send_body(404, {"X-Error-Code": error_code})
        commit, files = hub.commits[name, revision or "main"]
        if endpoint == "file":
            return self.send_file(commit, files, subpath)
        entries = [
            {"type": "file", "path": filename, "rfilename": filename, "oid": sha1(data).hexdigest()}
            | {"size": hub.reported_sizes.get(filename, len(data))}
            for filename, data in files.items()
            if filename.startswith(subpath or "")
        ]
        body = entries if endpoint == "tree" else {"id": name, "sha": commit, "siblings": entries}
        return self.send_body(200, {}, json.dumps(body).encode())

    do_HEAD = do_GET

    def send_file(self, commit, files, filename):
        headers = {"X-Repo-Commit": commit}
        if filename not in files:
            return self.send_body(404, headers | {"X-Error-Code": "EntryNotFound"})
        body = files[filename]
        headers |= {"ETag": sha1(body).hexdigest()} | self.server.file_headers.get(filename, {})
        if self.command == "GET" and filename in self.server.truncated_files:
            body = body[: len(body) // 2]
        return self.send_body(200, headers, body)

    def send_body(self, status_code, headers, body=b""):
        self.send_response(status_code)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def redirect_clients(monkeypatch, hub, cache_directory):
    """Point this process's Hub clients at `hub`, with empty caches in `cache_directory`."""
    import datasets
    from huggingface_hub import HfFileSystem, constants, hf_api

    file_url = "/{repo_id}/resolve/{revision}/{filename}"
    for target, name, value in [
        (constants, "ENDPOINT", hub.url),
        (constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + file_url),
        (constants, "HF_HUB_CACHE", str(cache_directory / "hub")),
        (constants, "HF_HUB_OFFLINE", False),
        (constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT),
        (constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True),
        (constants, "HF_HUB_DISABLE_TELEMETRY", True),
        (hf_api.api, "endpoint", hub.url),
        (datasets.config, "HF_ENDPOINT", hub.url),
        (datasets.config, "HF_DATASETS_CACHE", cache_directory / "datasets"),
        (datasets.config, "USE_PARQUET_EXPORT", False),  # these two use other hosts
        (datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False),
    ]:
        monkeypatch.setattr(target, name, value)
    monkeypatch.setenv("HF_DATASETS_CACHE", str(cache_directory / "datasets"))
    monkeypatch.setattr(
        "huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(cache_directory / "assets")
    )
    # This shared client keeps the endpoint that was set when it was first used.
    monkeypatch.setattr("transformers.utils.hub._hf_api", None)
    HfFileSystem.clear_instance_cache()
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback(host, *arguments, **keywords):
        assert host == "127.0.0.1", f"Unexpected request to {host}"
        return getaddrinfo(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
