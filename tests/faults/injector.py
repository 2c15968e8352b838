"""The real injector, and a client of it."""

import http.client
import json
import ssl

from tests.support.live import MEMSLOPE
from tests.support.pods import write_certificate

LABELLED = {"name": "p", "labels": {"memslope.io/inject": "true"}}


class Injector:
    def __init__(self, launch, directory, *options):
        self.trusted = write_certificate(directory)
        options += "--listen=127.0.0.1:0", "--status-listen=127.0.0.1:0", "--tls-cert=tls.crt", "--tls-key=tls.key"
        self.process = launch(*MEMSLOPE, "injector", *options, "--image=i:1")
        self.port = int(self.process.wait_for_output(r"at https://127.0.0.1:(\d+)")[1])

    def post(self, body, path="/inject/pod", headers=None):
        context = ssl.create_default_context(cadata=self.trusted)
        connection = http.client.HTTPSConnection("localhost", self.port, context=context, timeout=30)
        try:
            connection.request("POST", f"{path}?timeout=5s", body, headers or {})
            answer = connection.getresponse()
            return answer.status, answer.read()
        finally:
            connection.close()

    def review(self, subject, path="/inject/pod", **changes):
        request = {"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": "ml", "object": subject}
        response = json.loads(self.post(json.dumps({"request": request | changes}), path)[1])["response"]
        assert (response["uid"], response["allowed"]) == ("1", True)
        return response
