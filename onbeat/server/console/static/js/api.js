// Requests to the server, and JSON that keeps large integers whole.

export const CONSOLE_HEADERS = { "X-Onbeat-Console": "1" };

export class Refusal extends Error {
  /** `field` names the form field at fault, where that is known. */
  constructor(message, { code, field, runs } = {}) {
    super(message);
    Object.assign(this, { code, field, runs });
  }
}

export function parseJson(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_key, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );
}

export async function send(method, address, { body, headers } = {}) {
  const options = {
    method,
    headers: { ...CONSOLE_HEADERS, ...headers },
    body: body === undefined ? undefined : JSON.stringify(body),
  };
  let response, answer;
  try {
    response = await fetch(address, options);
    answer = response.status === 204 ? null : parseJson(await response.text());
  } catch {
    throw new Refusal("The server does not answer. Check that onbeat is running, and try again.", { code: "away" });
  }
  if (response.ok) return answer;
  // Not a redirect, which would lose what was typed.
  const isSignedOut = response.status === 401 && address.startsWith("/api/");
  const message = isSignedOut ? "You are signed out. Sign in again in another tab, then try again here." : answer.message;
  throw new Refusal(message, { code: answer.error, field: answer.field, runs: answer.runs });
}

export const api = (method, path, body) => send(method, `/api/v1${path}`, { body });

export const workflowPath = (name) => `/workflows/${encodeURIComponent(name)}`;
