import json
import os
import socket
import subprocess
import sys

import pytest

REQUEST = json.dumps({"stage": "validate", "surroundings": {}, "dvc": {}}).encode() + b"\n"


@pytest.mark.parametrize("sent", [b"", REQUEST], ids=["nothing", "its request"])
def test_a_stage_killed_while_it_waits_does_not_fail_its_retry(tmp_path, monkeypatch, sent):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as retry:
        listener.bind("worker")
        listener.listen()
        with socket.socket(socket.AF_UNIX) as killed:
            killed.connect("worker")
            killed.sendall(sent)
        retry.connect("worker")
        retry.sendall(REQUEST)
        retry.settimeout(60)
        given = [str(listener.fileno()), str(os.getpid())]
        command = [sys.executable, "-m", "rarefold.cli.worker", *given]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as worker:
            listener.close()
            try:
                assert retry.recv(100) == b"null\n"  # the answer to other surroundings
            finally:
                worker.kill()
