"""A mock of Kaggle's API on the loopback interface."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = 20


class KaggleServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.submissions, self.uploads, self.calls = {}, [], [], []
        self.errors = {}  # by call: (status, message)
        self.silent = set()  # calls that take effect but get no response
        self.score, self.closing, self.file_name = "0.99500", threading.Event(), ""

    def add_submission(self, file_name):
        ref = len(self.submissions) + 1
        self.submissions.append({"ref": ref, "fileName": file_name})
        return ref

    def add_score(self, submission):
        return submission | {
            "status": "COMPLETE" if self.score else "PENDING",
            "publicScore": self.score,
        }

    def find_refusal(self, call):
        if call == "ListSubmissions" and not self.submissions:
            return 400, "You do not have a Team in this Competition."
        if call == "GetSubmission" and self.calls[-2] == "CreateSubmission":
            return 404, "Not found"
        return None

    def build_response(self, call, body):
        if call == "StartSubmissionUpload":
            self.file_name = body["fileName"]
            return {"token": "blob", "createUrl": f"{self.url}/Upload"}
        if call == "CreateSubmission":
            return {"ref": self.add_submission(self.file_name), "message": "Submitted"}
        if call == "GetSubmission":
            return self.add_score(self.submissions[int(body["ref"]) - 1])
        if call == "GetDatasetMetadata":
            return {}
        assert call == "ListSubmissions", call
        start = int(body.get("pageToken") or 0)
        return {
            "submissions": list(map(self.add_score, self.submissions[::-1][start : start + PAGE])),
            "nextPageToken": str(start + PAGE) if start + PAGE < len(self.submissions) else "",
        }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, call = self.server, self.path.rpartition("/")[2]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.calls.append(call)
        if error := server.errors.get(call) or server.find_refusal(call):
            status, message = error
            self.send_reply(
                status, json.dumps({"error": {"code": status, "message": message}}).encode()
            )
        elif call == "Upload":
            server.uploads.append(body)
            self.send_reply(200, b"{}")
        elif call in ("DownloadDataFiles", "DownloadDataset"):
            self.send_reply(302, b"", Location=f"{server.url}/data.zip")
        elif call == "data.zip":
            packed = io.BytesIO()
            with zipfile.ZipFile(packed, "w") as archive:
                for name, content in server.files.items():
                    archive.writestr(name, content)
            self.send_reply(200, packed.getvalue(), "application/zip")
        else:
            response = server.build_response(call, json.loads(body))
            if call in server.silent:
                server.closing.wait(10)
            else:
                self.send_reply(200, json.dumps(response).encode())

    do_GET = do_PUT = do_POST

    def send_reply(self, status, content, kind="application/json", **headers):
        self.send_response(status)
        for name, value in {
            "Content-Type": kind if content else "text/plain",
            "Content-Length": len(content),
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
