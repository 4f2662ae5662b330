"""The etcd that `tierlog cluster` starts."""

import http.client

from tierlog_cli.servers.children import Children
from tierlog_cli.servers.local_cluster import start_etcd


def test_it_takes_no_request_that_a_web_page_could_send(tmp_path):
    with Children(tmp_path / "logs") as children:
        url = start_etcd(children, tmp_path / "etcd", {})
        link = http.client.HTTPConnection(url.removeprefix("etcd://"), timeout=30)
        link.request("POST", "/v3/kv/range", b'{"key": "YQ=="}')
        assert link.getresponse().status == 404
        link.close()
