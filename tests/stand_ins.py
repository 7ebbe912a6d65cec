"""Small servers on loopback that answer as Google Cloud Storage and Azure's blob service do.

Each has the buckets `plans` and `reader`, which is empty and refuses writes and listings.
"""

import contextlib
import http.server
import json
import threading
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote, urlsplit


@contextlib.contextmanager
def serving(handler):
    """The server, with its `objects`, the `requests` that it has seen, and its `address`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.objects, server.requests = {}, []
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        self.server.requests.append(self.command)
        status, body, headers = self.answer(url.path, dict(parse_qsl(url.query)))
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_POST = do_PUT = do_DELETE = do_HEAD = do_GET

    def log_message(self, *_):
        pass

    def part_of(self, data, asked):
        first, last = map(int, asked.removeprefix("bytes=").split("-")) if asked else (0, len(data))
        part = data[first : last + 1]
        return part, {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(data)}"}

    def children(self, prefix):
        """The objects directly below a prefix, and the folders."""
        names = [name for name in sorted(self.server.objects) if name.startswith(prefix)]
        cut = {name: name[: name.find("/", len(prefix)) + 1] for name in names}
        return [name for name in names if not cut[name]], sorted(set(cut.values()) - {""})


class SignIn(Handler):
    """No store at all, but a page that is the answer to everything."""

    def answer(self, *_):
        return 200, b"<html>sign in</html>", {}


class Google(Handler):
    def answer(self, path, query):
        objects = self.server.objects
        bucket, _, name = map(unquote, path.partition("/b/")[2].partition("/o"))
        name = name.removeprefix("/")
        if bucket != "plans":
            return 403 if bucket == "reader" and not name else 404, b"", {}
        if self.command == "POST":
            _, about, content, _ = self.body.split(b"--==0==")
            name = json.loads(about.partition(b"\n\n")[2])["name"]
            if name in objects and query.get("ifGenerationMatch") == "0":
                return 412, b"", {}
            objects[name] = content.partition(b"\n\n")[2][:-1]
            return self.as_json(self.about(name))
        if not name:
            names, folders = self.children(query.get("prefix", ""))
            listing = {"items": list(map(self.about, names)), "prefixes": folders}
            return self.as_json({"kind": "storage#objects", **listing})
        if name not in objects:
            return 404, b"", {}
        if self.command == "DELETE":
            del objects[name]
            return 204, b"", {}
        if query.get("alt") != "media":
            return self.as_json(self.about(name))
        if not objects[name] and "Range" in self.headers:
            return 416, b"", {}
        return 206, *self.part_of(objects[name], self.headers.get("Range"))

    def about(self, name):
        size = str(len(self.server.objects[name]))
        return {"bucket": "plans", "name": name, "size": size, "updated": "2026-01-01T00:00:00Z"}

    def as_json(self, value):
        return 200, json.dumps(value).encode(), {"Content-Type": "application/json"}


class Azure(Handler):
    def answer(self, path, query):
        objects = self.server.objects
        container, _, name = unquote(path).removeprefix("/account/").partition("/")
        about = {"ETag": '"1"', "Last-Modified": formatdate(0, usegmt=True)}
        if container == "reader" and (self.command == "PUT" or not name):
            return self.error(403, "AuthorizationPermissionMismatch")
        if container not in ("plans", "reader"):
            return self.error(404, "ContainerNotFound")
        if query.get("comp") == "list":
            return 200, self.listing(query.get("prefix", "")), {"Content-Type": "application/xml"}
        if self.command == "PUT":
            if name in objects and self.headers.get("If-None-Match") == "*":
                return self.error(409, "BlobAlreadyExists")
            objects[name] = self.body
            return 201, b"", about
        if container == "reader" or name not in objects:
            return self.error(404, "BlobNotFound")
        if self.command == "DELETE":
            del objects[name]
            return 202, b"", {}
        if not objects[name] and "x-ms-range" in self.headers:
            return self.error(416, "InvalidRange")
        part, where = self.part_of(objects[name], self.headers.get("x-ms-range"))
        return 206, part, about | where | {"x-ms-blob-type": "BlockBlob"}

    def listing(self, prefix):
        names, folders = self.children(prefix)
        rows = [f"<BlobPrefix><Name>{folder}</Name></BlobPrefix>" for folder in folders]
        rows += [
            f"<Blob><Name>{name}</Name><Properties><BlobType>BlockBlob</BlobType><Etag>1</Etag>"
            f"<Last-Modified>{formatdate(86400, usegmt=True)}</Last-Modified>"
            f"<Content-Length>{len(self.server.objects[name])}</Content-Length></Properties></Blob>"
            for name in names
        ]
        return (
            f'<EnumerationResults ServiceEndpoint="http://{self.server.address}/account" '
            f'ContainerName="plans"><Prefix>{prefix}</Prefix><Delimiter>/</Delimiter>'
            f"<Blobs>{''.join(rows)}</Blobs><NextMarker/></EnumerationResults>"
        ).encode()

    def error(self, status, code):
        body = f"<Error><Code>{code}</Code><Message>As arranged.</Message></Error>".encode()
        return status, body, {"x-ms-error-code": code, "Content-Type": "application/xml"}
