"""Networks that a test can break: two namespaces with a wire between them, and a relay."""

import contextlib
import json
import os
import selectors
import socket
import struct
import subprocess
import threading

from harness import PATIENCE, wait_for

NOBODY = "02:00:00:00:00:99"


def own_node(rank):
    return {"SLURMD_NODENAME": f"node{rank}", "REPRIEVE_INTERFACE": "lo"}


def address_file(training):
    pattern = ".reprieve/epoch-*/address-" + "?" * 16  # glob fails on a claim that is renamed
    return wait_for(lambda: next(training.directory.glob(pattern), None), "the address")


def await_port(training):
    return wait_for(lambda: json.loads(address_file(training).read_text())["port"], "the port")


def knock(address):
    """As a rank on another node does, so that rank 0 listens on the network."""
    address.with_name(address.name.replace("address", "knock")).write_text("true")


class TwoNodes:
    """Each namespace lasts as long as the process that holds it, so none can be left behind."""

    def __init__(self):
        hold = ["unshare", "--net", "cat"]
        self.holders = [subprocess.Popen(hold, stdin=subprocess.PIPE) for _ in range(2)]
        outer = os.readlink("/proc/self/ns/net")
        paths = [f"/proc/{holder.pid}/ns/net" for holder in self.holders]
        wait_for(lambda: outer not in map(os.readlink, paths), "the namespaces")
        self.ip(0, f"link add wire type veth peer name wire netns {self.holders[1].pid}")
        for node in (0, 1):
            self.ip(node, f"address add 10.0.0.{node + 1}/24 dev wire")
            self.ip(node, "link set wire up")

    def enter(self, node):
        return ["nsenter", f"--net=/proc/{self.holders[node].pid}/ns/net"]

    def ip(self, node, command):
        subprocess.run([*self.enter(node), "ip", *command.split()], check=True, timeout=PATIENCE)

    def cut(self, how):
        """Packets "vanish" without a word, or the second node's interface goes "down"."""
        if how == "down":
            self.ip(1, "link set wire down")
        for node in (0, 1) if how == "vanish" else ():
            self.ip(node, f"neighbour replace 10.0.0.{2 - node} lladdr {NOBODY} dev wire")

    def mend(self):
        self.ip(1, "link set wire up")
        for node in (0, 1):
            self.ip(node, "neighbour flush dev wire nud all")

    def end(self):
        for holder in self.holders:
            holder.communicate(timeout=PATIENCE)


class Relay:
    """Passes connections on to a port on loopback, and loses or resets them when told to."""

    def __init__(self, port):
        self.target = port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.lost_bytes = 0
        self.connections = 0
        self._peers = {}
        self._doomed = set()
        self._lock = threading.Lock()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self.listener, selectors.EVENT_READ)
        self._ended = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def lose(self):
        """Whatever the present connections carry from now on is lost."""
        with self._lock:
            self._doomed, self.lost_bytes = set(self._peers), 0

    def reset(self):
        with self._lock:
            for end in list(self._peers):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self._close(end)

    def end(self):
        self._ended = True
        self._thread.join(PATIENCE)
        self.reset()
        self.listener.close()

    def _close(self, end):
        del self._peers[end]
        self._selector.unregister(end)
        end.close()

    def _accept(self):
        near = self.listener.accept()[0]
        far = socket.create_connection(("127.0.0.1", self.target))
        self._peers |= {near: far, far: near}
        self.connections += 1
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._selector.register(end, selectors.EVENT_READ)

    def _carry(self, end):
        data = b""
        with contextlib.suppress(ConnectionError):
            data = end.recv(1 << 16)
        if not data:
            if end not in self._doomed:
                self._close(self._peers[end])
            self._close(end)
        elif end in self._doomed:
            self.lost_bytes += len(data)
        else:
            with contextlib.suppress(ConnectionError):
                self._peers[end].sendall(data)

    def _serve(self):
        while not self._ended:
            for key, _ in self._selector.select(0.05):
                with self._lock:
                    if key.fileobj is self.listener:
                        self._accept()
                    elif key.fileobj in self._peers:
                        self._carry(key.fileobj)
