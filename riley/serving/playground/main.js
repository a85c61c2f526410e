import { ask, hasKey, useKey } from "./api.js";
import { byId, colourOf, element, slider } from "./dom.js";
import { moodPanel } from "./mood.js";
import { showReply } from "./reply.js";
import { SNIPPETS } from "./snippets.js";

const SWEEP = [0, 0.25, 0.5, 0.75, 1];
const MAX_PRESETS = 4;

function showProblem(message = "") {
  Object.assign(byId("problem"), { textContent: message, hidden: !message });
  if (message) byId("problem").scrollIntoView({ block: "nearest" });
}

// The server's own named mixes, and then pairs of dials from far apart in the list.
function presetsFor(dials, named) {
  const own = Object.entries(named).filter(([, state]) => Object.keys(state).length > 1);
  const half = Math.floor(dials.length / 2);
  const pairs = dials.slice(0, half ? Math.min(dials.length - half, MAX_PRESETS) : 0).map((name, index) => {
    const other = dials[index + half];
    return [`${name} + ${other}`, { [name]: 0.8, [other]: 0.6 }];
  });
  return [["all at 0", {}], ...own, ...pairs];
}

function start({ model, config, judge, states }) {
  const dials = config.dials.map((dial) => dial.name);
  const sliders = config.dials.map(({ name, description }) =>
    slider(byId("dials"), name, { title: description, variables: { colour: colourOf(dials, name) } }));
  const temperature = slider(byId("sampling"), "temperature", { value: 0.5, max: 1.5 });
  const maxTokens = slider(byId("sampling"), "most tokens", { value: 128, min: 16, max: 512, step: 16 });
  const mood = moodPanel(dials, judge);
  let history = [], last = null, running = null;

  const dialled = () => Object.fromEntries(dials.map((name, index) => [name, sliders[index].get()]).filter(([, value]) => value));
  const isMoody = () => mood.isOn() && byId("mode").value === "chat";
  const turnsFor = (text) => [...history, { role: "user", content: text }];

  function requestFor(turns, emotion) {
    const persona = byId("system").value.trim() ? [{ role: "system", content: byId("system").value }] : [];
    return { model, messages: [...persona, ...turns], emotion, temperature: temperature.get(), max_tokens: maxTokens.get() };
  }

  function showCode(sent = null) {
    const typed = byId("message").value;
    const turns = typed.trim() ? turnsFor(typed) : last ?? turnsFor(byId("message").placeholder);
    const request = sent ?? requestFor(turns, (isMoody() && mood.current()) || dialled());
    byId("code").textContent = SNIPPETS[byId("language").value](new URL("v1", location).href, request, hasKey());
    byId("copied").textContent = "";
  }

  async function statesFor(mode, text, signal) {
    if (mode === "base") return [{}, dialled()];
    if (mode === "each") return dials.map((name) => ({ [name]: 1 }));
    if (mode === "sweep") return SWEEP.map((value) => (value ? { [byId("swept").value]: value } : {}));
    return [isMoody() ? await mood.next(dialled(), text, signal) : dialled()];
  }

  function setRunning(controller) {
    running = controller;
    byId("send").disabled = byId("clear").disabled = Boolean(controller);
    byId("stop").hidden = !controller;
  }

  async function send() {
    const text = byId("message").value, mode = byId("mode").value, moody = isMoody(), baseline = dialled();
    if (running || !text.trim()) return;
    if (mode === "base" && !Object.keys(baseline).length) return showProblem("All dials are at 0, which is the base model. Raise one first.");
    setRunning(new AbortController());
    showProblem();
    const { signal } = running, turns = turnsFor(text), replies = element("div", { className: "replies" });
    byId("message").value = "";
    byId("log").append(element("p", { className: "user" }, text), replies);
    let texts = [null], sent = null;
    try {
      if (moody) replies.append(element("p", { className: "hint" }, "The mood is taking in your message…"));
      const states = await statesFor(mode, text, signal).finally(() => replies.replaceChildren());
      // Replies side by side share a seed, so that only the dials make them differ.
      const shared = mode === "chat" ? {} : { seed: Math.floor(Math.random() * 2 ** 31) };
      const requests = states.map((state) => ({ ...requestFor(turns, state), ...shared }));
      const arriving = requests.map((request) => showReply(replies, request, { dials, judge, signal }));
      sent = requests.at(-1);
      replies.scrollIntoView({ block: "nearest" });
      texts = await Promise.all(arriving);
      // Replies side by side are not part of the chat.
      if (mode === "chat" && texts[0] !== null) {
        history = [...turns, { role: "assistant", content: texts[0] }];
        if (moody) mood.keep(baseline, states[0]);
      }
    } catch (error) {
      if (!signal.aborted) showProblem(error.message);
    }
    if (texts.includes(null) && !byId("message").value) byId("message").value = text;
    last = turns;
    setRunning(null);
    showCode(sent);
    if ([document.body, byId("send"), byId("stop")].includes(document.activeElement)) byId("message").focus({ preventScroll: true });
  }

  for (const [label, state] of presetsFor(dials, states)) {
    const values = new Map(Object.entries(state));
    const choose = () => { dials.forEach((name, index) => sliders[index].set(values.get(name) ?? 0)); showCode(); };
    byId("presets").append(element("button", { type: "button", onclick: choose }, label));
  }
  byId("swept").append(...dials.map((name) => new Option(name)));
  byId("mode").onchange = () => { byId("swept").hidden = byId("mode").value !== "sweep"; };
  byId("composer").onsubmit = (event) => { event.preventDefault(); send(); };
  byId("message").onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) { event.preventDefault(); send(); }
  };
  byId("stop").onclick = () => running?.abort();
  byId("clear").onclick = () => { history = []; last = null; mood.reset(); byId("log").replaceChildren(); showProblem(); showCode(); };
  byId("copy").onclick = async () => {
    // Browsers offer the clipboard only to localhost and HTTPS.
    getSelection().selectAllChildren(byId("code"));
    const copied = await navigator.clipboard?.writeText(byId("code").textContent).then(() => true, () => false);
    byId("copied").textContent = copied ? "Copied." : "Selected: press Ctrl+C.";
  };
  byId("app").addEventListener("input", () => showCode());
  byId("model").textContent = `${model}, on ${config.base_model}${judge ? "" : ". No local judge reads these dials."}`;
  byId("app").hidden = false;
  showCode();
}

async function connect() {
  try {
    const module = await ask("module");
    if (byId("app").hidden) start(module);
    if (!byId("key-form").hidden) byId("message").focus();
    byId("key-form").hidden = true;
    showProblem();
  } catch (error) {
    byId("key-form").hidden = error.status !== 401;
    if (error.status === 401) byId("key").focus();
    showProblem(error.status !== 401 ? error.message : hasKey() ? "The server did not accept that key." : "");
  }
}

byId("key-form").onsubmit = (event) => { event.preventDefault(); useKey(byId("key").value); connect(); };
connect();
