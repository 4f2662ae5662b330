"""A broker as the console's tests set it up, and the steps that they share."""

import re
import secrets

from tests.clients.common import consumer, unique
from tests.monitoring.asking import done

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
TOKEN = secrets.token_hex(24)
SASL = {
    "security_protocol": "SASL_PLAINTEXT",
    "sasl_mechanism": "PLAIN",
    "sasl_username": "admin",
    "sasl_password": TOKEN,
}
NOON_MS = 1_767_236_400_000
"""2026-01-01 12:00 in the browser's zone."""


class Site:
    def __init__(self, server):
        self.server, self.url = server, server.http_url

    def api(self, method, path, body=None):
        return done(self.url + path, method, body, token=TOKEN)

    def new_topic(self, name=None, namespace="public/default", records=(), **new):
        name = name or unique("topic")
        self.api("POST", f"/v1/topics?namespace={namespace}", {"name": name, **new})
        if records:
            self.write(name, records, namespace)
        return name

    def write(self, topic, records, namespace="public/default", partition=0):
        body = {"records": records, "partition": partition}
        self.api("POST", f"/v1/topics/{topic}/records?namespace={namespace}", body)

    def evict(self, topic, **more):
        self.api("POST", f"/v1/topics/{topic}/offload", {"evict": True, **more})

    def stored(self, topic, partition=0):
        return self.api("GET", f"/v1/topics/{topic}/partitions/{partition}/records")["records"]

    def audited(self, user):
        entries = self.api("GET", "/v1/audit")["entries"]
        fields = ("action", "target", "detail", "outcome")
        return [tuple(map(entry.get, fields)) for entry in entries if entry["who"] == user]

    def consumer(self, group, **more):
        return consumer(self.server.kafka_address, group, **SASL, **more)

    def new_namespace(self):
        tenant = unique("team")
        self.api("POST", "/v1/tenants", {"name": tenant})
        self.api("POST", "/v1/namespaces", {"name": f"{tenant}/shop"})
        return f"{tenant}/shop"

    def new_token(self, home, **grant):
        name = unique("user")
        self.api("POST", f"/v1/users?namespace={home}", {"name": name})
        self.api("POST", f"/v1/users/{name}/grants", grant)
        return name, self.api("POST", f"/v1/users/{name}/tokens", {})["token"]

    def visit(self, page, place="", token=TOKEN):
        page.goto(f"{self.url}/#/{place}")
        sign_in(page, token)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})")


def offsets(page):
    return page.locator("summary > :first-child")


def numbers(*span):
    return [str(number) for number in range(*span)]


def fill(page, **fields):
    """In the dialog."""
    for label, text in fields.items():
        page.get_by_role("dialog").get_by_label(re.compile(f"^{label}")).fill(text)


def answer(page, name):
    page.get_by_role("dialog").get_by_role("button", name=name, exact=True).click()


def plain(count, first=0):
    return [{"value": f"v{number}"} for number in range(first, first + count)]
