"""A real SuperLink and real sites on loopback, with TLS and keys."""

import json
import os
import socket
import socketserver
import subprocess
import sys
import sysconfig
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import tomli_w

from fedboost import Run
from fedboost.protocol import keys
from fedboost.protocol.flower_internals import COMPLETED, FINISHED
from fedboost.server.link import Link, patiently, superlink_command

NAME = "fed.test"  # only `tunnel` can resolve it
PATIENCE = 900  # seconds, only so that a hang ends


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Live(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.port, self.authority = folder, free_port(), keys.new_authority()
        self.public_keys = {}
        own = keys.certify(["127.0.0.1", NAME], self.authority)
        (folder / keys.AUTHORITY).write_bytes(self.authority.certificate)
        (folder / keys.CERTIFICATE).write_bytes(own.certificate)
        (folder / keys.SERVER_KEY).write_bytes(own.key)
        self.link = Link("127.0.0.1", folder / keys.AUTHORITY, self.port)

    def start(self, words, cwd, **variables):
        """The supervisor ends the command's children with it."""
        variables |= {"FLWR_HOME": str(cwd / "flwr"), "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.2"}
        variables["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        with (cwd / "log").open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "fedboost.sims.supervisor", *map(str, words)],
                cwd=cwd,
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.callback(stop, process)
        return process

    def start_superlink(self):
        command = superlink_command("127.0.0.1", self.port, self.folder)
        self.superlink = self.start(command, self.folder)
        patiently(self.link.statuses, PATIENCE)
        for entry in keys.registered(self.public_keys).items():
            self.link.register(*entry)

    def site_folder(self, name, rows, admitted=True, **config):
        (folder := self.folder / name).joinpath("keys").mkdir(parents=True)
        private, public = keys.site_key()
        keys.write_private(folder / "keys" / keys.SITE_KEY, private)
        (folder / "keys" / keys.AUTHORITY).write_bytes(self.authority.certificate)
        rows.to_csv(folder / "data.csv", index=False)
        usual = {"name": name, "data": "data.csv", "store": "store"}
        usual |= {"server": f"127.0.0.1:{self.port}", "secure": False, "allow-models": True}
        usual |= {"allow-columns": "age\ndose\nward", "allow-targets": "outcome"}
        (folder / "node.toml").write_text(tomli_w.dumps(usual | config))
        if admitted:
            self.public_keys[name] = public
            self.link.register(*keys.registered({name: public}).popitem())
        return folder

    def start_site(self, folder, stock=False, **variables):
        words = ["fedboost", "site"]
        if stock:
            words = ["flower-supernode", f"--superlink=127.0.0.1:{self.port}"]
            words += ["--root-certificates=keys/ca.crt", "--node-config=node.toml"]
            words += ["--auth-supernode-private-key=keys/site.key", f"--port={free_port()}"]
        return self.start(words, folder, **variables)

    def finish(self, run):
        until(lambda: self.link.statuses()[run].status == FINISHED)
        state = self.link.statuses()[run]
        assert state.sub_status == COMPLETED, state.details

    def run(self, **settings):
        out = self.folder / "run"
        self.finish(self.link.start(json.dumps({"out": str(out), "overwrite": True, **settings})))
        return Run.load(out)


def stop(process):
    if process.returncode is None:
        process.communicate()


@contextmanager
def tunnel():
    """An HTTP proxy that leads to loopback, whatever the host. Yields its URL and who was asked."""
    asked = []

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Connect(socketserver.StreamRequestHandler):
        def handle(self):
            host, port = self.rfile.readline().split()[1].decode().split(":")
            while self.rfile.readline().strip():
                pass
            asked.append(host)
            with socket.create_connection(("127.0.0.1", int(port))) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=copy, args=(far, self.request), daemon=True).start()
                copy(self.request, far)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connect) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_address[1]}", asked
        proxy.shutdown()
