// One reply's card: its text as it arrives, and then what the judge reads in it.
import { ask, streamChat } from "./api.js";
import { colourOf, describe, element } from "./dom.js";

const SLOW_SECONDS = 2;
const JUDGED_TURNS = 3;

// Resolves to the text once it is whole, or to null.
export async function showReply(parent, request, { dials, judge, signal }) {
  const text = element("p", { className: "text" });
  const status = element("p", { className: "status hint" }, "Waiting for the first token…");
  const card = element("article", { className: "card reply", ariaBusy: "true" }, element("h3", {}, describe(request.emotion)), text, status);
  parent.append(card);
  const started = performance.now(), seconds = () => (performance.now() - started) / 1000;
  const timer = setInterval(() => {
    if (seconds() >= SLOW_SECONDS) status.textContent = `Waiting for the first token… ${seconds().toFixed(0)} s`;
  }, 500);
  const notes = [];
  try {
    const reason = await streamChat(request, signal, (piece) => {
      if (!text.textContent && seconds() >= SLOW_SECONDS) notes.push(`The first token took ${seconds().toFixed(1)} s.`);
      clearInterval(timer);
      status.textContent = "";
      text.append(piece);
    });
    if (reason === "length") notes.push(`Cut off at ${request.max_tokens} tokens.`);
    status.textContent = notes.join(" ");
    if (judge) showReading(card, request, text.textContent, dials);
    return text.textContent;
  } catch (error) {
    status.textContent = signal.aborted ? "Stopped." : error.message;
    if (!signal.aborted) Object.assign(status, { className: "status problem", role: "alert" });
    return null;
  } finally {
    clearInterval(timer);
    card.ariaBusy = "false";
  }
}

async function showReading(card, { messages, emotion }, reply, dials) {
  const place = card.appendChild(element("p", { className: "status hint" }, "The judge is reading…"));
  try {
    const { emotions } = await ask("judge", { messages: messages.slice(-JUDGED_TURNS), reply });
    const asked = new Map(Object.entries(emotion)), read = new Map(Object.entries(emotions));
    const cell = (name, value = 0) => element("td", { variables: { colour: colourOf(dials, name), share: `${100 * value}%` } }, value.toFixed(2));
    const rows = dials
      .filter((name) => asked.get(name) >= 0.005 || read.get(name))
      .map((name) => element("tr", {}, element("th", { scope: "row" }, name), cell(name, asked.get(name)), cell(name, read.get(name))));
    const head = element("tr", {}, ...["", "asked for", "judge reads"].map((title) => element("th", { scope: "col" }, title)));
    if (rows.length) place.replaceWith(element("table", {}, head, ...rows));
    else place.textContent = "The judge reads none of the dials.";
  } catch (error) {
    Object.assign(place, { className: "status problem", textContent: `No reading: ${error.message}` });
  }
}
