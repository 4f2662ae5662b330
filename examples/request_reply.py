"""Request and reply. Start `tierlog standalone --data-dir DIR`, then run this with some words.

Servers share a queue of requests. Each caller has a subscription of its own to one topic of
replies, which takes only those that carry its routing key.
"""

import sys
import threading
import uuid

import tierlog


def serve(client: tierlog.Client, stop: threading.Event) -> None:
    with client.subscribe("requests", "servers", type="shared", start="earliest") as requests:
        while not stop.is_set():
            if request := requests.receive(timeout=0.2):
                asked = dict(request.headers)
                headers = [("routing-key", asked["reply-to"]), ("request", asked["request"])]
                client.produce("replies", (request.value or b"").upper(), headers=headers)
                # Only now: a server that dies before this line leaves the request to another.
                requests.ack(request)


def call(client: tierlog.Client, caller: str, replies: tierlog.Subscription, text: str) -> str:
    request_id = uuid.uuid4().hex.encode()
    headers = [("reply-to", caller.encode()), ("request", request_id)]
    client.produce("requests", text.encode(), headers=headers)
    while reply := replies.receive(timeout=30):
        replies.ack(reply)
        # A request can be served twice, so the reply may be to an earlier one.
        if dict(reply.headers)["request"] == request_id:
            return (reply.value or b"").decode()
    raise TimeoutError(f"no reply to {text!r}")


def main(words: list[str]) -> None:
    # A subscription lasts until it is deleted, so a caller keeps its name from run to run.
    caller, stop = "caller-1", threading.Event()
    with tierlog.Client() as client:
        for topic in ("requests", "replies"):
            client.create_topic(topic, config={"queue.delete.acknowledged": "true"}, exist_ok=True)
        servers = [threading.Thread(target=serve, args=(client, stop)) for _ in range(2)]
        for server in servers:
            server.start()
        try:
            with client.subscribe(
                "replies", caller, type="exclusive", routing_keys=[caller]
            ) as sub:
                for word in words:
                    print(word, "->", call(client, caller, sub, word))
        finally:
            stop.set()
            for server in servers:
                server.join()


if __name__ == "__main__":
    main(sys.argv[1:] or ["hello", "world"])
