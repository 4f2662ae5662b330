// Requests to the broker that served the page. The token lasts as long as the tab.

const TOKEN = "tierlog-token";
const SECONDS_MAX = 20;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);
export const dropToken = () => sessionStorage.removeItem(TOKEN);

export function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** For paths: each value becomes one segment. */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** An error has the broker's message, and its `status` if there was a reply. */
export async function get(target, query = {}) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const signal = AbortSignal.timeout(SECONDS_MAX * 1000);
  let reply, body;
  try {
    reply = await fetch(target + queryOf(query), { headers, signal, cache: "no-store" });
    body = await reply.json();
  } catch {
    const status = reply ? ` (status ${reply.status})` : "";
    throw new Error(`the broker does not answer${status}`);
  }
  if (reply.ok) return body;
  const error = new Error(body.error?.message ?? `status ${reply.status}`);
  throw Object.assign(error, { status: reply.status });
}
