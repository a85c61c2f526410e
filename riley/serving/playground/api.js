// The key lives in this page's memory alone.
let key = "";

export const useKey = (given) => { key = given.trim(); };
export const hasKey = () => Boolean(key);

async function call(route, body, signal) {
  if (!/^[ -~]*$/.test(key)) throw Object.assign(new Error("A key has only plain ASCII characters."), { status: 401 });
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const request = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(route, { ...request, headers, signal }).catch((error) => {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  throw Object.assign(new Error(answer.error?.message ?? `The server answered ${response.status}.`), { status: response.status });
}

export const ask = async (route, body, signal) => (await call(`v1/riley/${route}`, body, signal)).json();

// Calls onText with each piece, and resolves to the reason that the reply ended.
export async function streamChat(body, signal, onText) {
  const response = await call("v1/chat/completions", { ...body, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "", reason = null;
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (pending + part.value).split("\n");
    pending = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: {"))) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      const [choice] = event.choices;
      if (choice?.delta.content) onText(choice.delta.content);
      reason = choice?.finish_reason ?? reason;
    }
  }
  if (!reason) throw new Error("The connection closed before the reply ended.");
  return reason;
}
