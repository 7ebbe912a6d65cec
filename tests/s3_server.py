"""moto's S3 on a free loopback port, which it prints. It ends when its standard input does.

Pages are short, so that listings have several. A bucket whose name starts with a key of FAULTS
misbehaves in that way, and one that starts with "nochecksums" rejects checksum headers.
One that starts with "whole" has pages of the usual size, and its object
"requests" is the number of requests so far. One that starts with "whole-slow" also answers late.
"""

import collections
import itertools
import logging
import os
import sys
import threading
import time
from urllib.parse import parse_qs

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

PAGE = 10
DELAY = 0.02

# With credentials, which plankey must not pass on.
MESSAGE = f"as arranged for {os.environ['AWS_SECRET_ACCESS_KEY']} at http://ann:p4ss@127.0.0.1/"

# The method, status and code, and how many requests to answer so.
FAULTS = {
    "conflict": ("PUT", "409 Conflict", "ConditionalRequestConflict", 2),
    "unconditional": ("PUT", "501 Not Implemented", "NotImplemented", None),
    "busy": ("GET", "503 Service Unavailable", "SlowDown", 2),
    "broken": ("GET", "500 Internal Server Error", "InternalError", None),
    "denied": ("GET", "403 Forbidden", "AccessDenied", None),
    "full": ("PUT", "403 Forbidden", "QuotaExceeded", None),
}

moto = create_backend_app("s3")
answered = collections.Counter()
requests = itertools.count()

# moto checks a write's condition and then writes; S3 does both at once.
one_at_a_time = threading.Lock()


def fault_for(request):
    bucket, _, key = request["PATH_INFO"][1:].partition("/")
    prefix = parse_qs(request["QUERY_STRING"]).get("prefix", ["/"])[0]
    if bucket.endswith("--x-s3") and not prefix.endswith("/"):  # a directory bucket
        return "400 Bad Request", b"<Error><Code>InvalidRequest</Code></Error>"
    if bucket.startswith("nochecksums") and key and any("CHECKSUM" in name for name in request):
        return "400 Bad Request", b"<Error><Code>InvalidArgument</Code></Error>"
    method, status, code, times = FAULTS.get(bucket.partition("-")[0], (None,) * 4)
    if not key or method != request["REQUEST_METHOD"] or answered[bucket] == times:
        return None
    if code == "NotImplemented" and "HTTP_IF_NONE_MATCH" not in request:
        return None
    answered[bucket] += 1
    return status, f"<Error><Code>{code}</Code><Message>{MESSAGE}</Message></Error>".encode()


def application(request, start_response):
    if request["PATH_INFO"].startswith("/whole-slow"):
        time.sleep(DELAY)
    with one_at_a_time:
        number, whole = next(requests), request["PATH_INFO"].startswith("/whole")
        if whole and request["PATH_INFO"].endswith("/requests"):
            start_response("200 OK", [("Content-Length", str(len(str(number))))])
            return [b"%d" % number]
        if fault := fault_for(request):
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            start_response(fault[0], [("Content-Length", str(len(fault[1])))])
            return [fault[1]]
        if "list-type=2" in request["QUERY_STRING"] and not whole:
            request["QUERY_STRING"] += f"&max-keys={PAGE}"
        return list(moto(request, start_response))


logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = make_server("127.0.0.1", 0, application, threaded=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.port, flush=True)
sys.stdin.read()
