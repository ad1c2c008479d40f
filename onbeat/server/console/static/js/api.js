// Requests to the server, and JSON that keeps numbers as they were written.

export const CONSOLE_HEADERS = { "X-Onbeat-Console": "1" };

export class Refusal extends Error {
  /** `field` names the form field at fault, where that is known. `causes` has a reason for each of several. */
  constructor(message, { code, field, runs, causes } = {}) {
    super(message);
    Object.assign(this, { code, field, runs, causes });
  }
}

/** A number that JavaScript would write otherwise, such as 2.0 or a large integer, stays raw JSON. */
export function parseJson(text) {
  if (!/\d{16}|\d(\.\d*0|[eE][-+]?\d+)\s*([,\]}]|$)/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_key, value, context) =>
    typeof value === "number" && context && String(value) !== context.source ? JSON.rawJSON(context.source) : value,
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
  throw new Refusal(message, { code: answer.error, field: answer.field, runs: answer.runs, causes: answer.causes });
}

export const api = (method, path, body) => send(method, `/api/v1${path}`, { body });

/** Throws what a GET would be refused with, for a stream or a download, which cannot tell. */
export async function confirmAnswers(address) {
  const response = await fetch(address).catch(() => null);
  await (response?.ok ? response.body.cancel() : send("GET", address));
}

/** Without the values that are empty. */
export const queryOf = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => (value ?? "") !== ""));

export const definitionPath = (subject, name) => `/${subject}s/${encodeURIComponent(name)}`;

export const workflowPath = (name) => definitionPath("workflow", name);
