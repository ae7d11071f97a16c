"""What kube-proxy does for a Service, on loopback."""

import itertools
import socket
import threading
from contextlib import suppress


class ServiceProxy:
    def __init__(self, address, ports):
        self._listener = socket.create_server(address)
        self._ports = itertools.cycle(ports)
        self._open = []
        threading.Thread(target=self._accept, daemon=True).start()

    def hang_up(self):
        """Returns once the callers have closed too, so that their next request needs a handshake."""
        while self._open:
            caller, backend, pumps = self._open.pop()
            with suppress(OSError):
                caller.shutdown(socket.SHUT_WR)
            for pump in pumps:
                pump.join(5)
            caller.close()
            backend.close()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.hang_up()

    def _accept(self):
        with suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                backend = socket.create_connection(("127.0.0.1", next(self._ports)))
                ends = (caller, backend), (backend, caller)
                pumps = [threading.Thread(target=_pump, args=pair, daemon=True) for pair in ends]
                self._open.append((caller, backend, pumps))
                for pump in pumps:
                    pump.start()


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
