"""The kubelet's side of a websocket port-forward, on loopback."""

import base64
import hashlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
from websocket import ABNF, frame_buffer

from webhook.enforcer.report import node_report
from webhook.service import certs

_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


def data(content, size=500):
    """In several messages, as a kubelet sends it."""
    return [b"\0" + content[start : start + size] for start in range(0, len(content), size)]


def http(body, status=200, size=500):
    return data(f"HTTP/1.0 {status} X\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body, size)


def report_of(node):
    return http(msgspec.json.encode(node_report(node.run(), node.enforcer.cgroups)))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.headers["Accept"] != "*/*":
            self.send_error(406)
            return
        accept = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + _GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        self.end_headers()
        port = int(self.path.rpartition("=")[2]).to_bytes(2, "little")
        self._send([b"\0" + port, b"\1" + port])
        path = frame_buffer(self.rfile.read, True).recv_frame().data.split()[1].decode()
        messages = self.server.answers[self.path.partition("?")[0].split("/")[3]](path)
        self.rfile.read(1) if messages is None else self._send(messages)
        self.close_connection = True

    def _send(self, messages):
        self.wfile.write(b"".join(ABNF(1, 0, 0, 0, ABNF.OPCODE_BINARY, 0, each).format() for each in messages))

    def log_message(self, *_):
        pass


class Kubelet(ThreadingHTTPServer):
    """`answers` holds, for each pod, a function from a path to messages, or to None for silence."""

    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*certs.write(folder, *certs.self_made(certs.LOOPBACK)))
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.folder, self.port, self.answers = folder, self.server_address[1], {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
