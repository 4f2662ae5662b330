// Requests to the broker that served the page. The token lasts as long as the tab.

const TOKEN = "tierlog-token";
const SECONDS_MAX = 20;

export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);
export const dropToken = () => sessionStorage.removeItem(TOKEN);

export const get = (target, query) => send("GET", target, query);

export function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** For paths: each value becomes one segment. The browser would follow dots to another route. */
export function path(parts, ...values) {
  const segment = (value) => (/^\.{0,2}$/.test(value) ? `(${value})` : encodeURIComponent(value));
  return String.raw(parts, ...values.map(segment));
}

/** An error has the broker's message, and its `status` if there was a reply. */
export async function send(method, target, query = {}, body, more = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = { ...more, ...(token && { Authorization: `Bearer ${token}` }) };
  if (body) headers["Content-Type"] = "application/json";
  const signal = AbortSignal.timeout(SECONDS_MAX * 1000);
  const url = target + (typeof query === "string" ? query : queryOf(query));
  let reply, result;
  try {
    reply = await fetch(url, { method, headers, body: body && JSON.stringify(body), signal, cache: "no-store" });
    result = reply.status === 204 ? null : await reply.json();
  } catch {
    const status = reply ? ` (status ${reply.status})` : "";
    throw new Error(`the broker does not answer${status}`);
  }
  if (reply.ok) return result;
  const message = result.error?.message ?? `status ${reply.status}`;
  // A late reply to the user before this one must not sign this one out.
  if (reply.status === 401 && token === sessionStorage.getItem(TOKEN)) {
    dispatchEvent(new CustomEvent("refused", { detail: token && message }));
  }
  throw Object.assign(new Error(message), { status: reply.status });
}
