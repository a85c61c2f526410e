// A mood's controls, and its plot. The page keeps the mood; the server only works out its next turn.
import { ask } from "./api.js";
import { byId, colourOf, describe, element, slider } from "./dom.js";

const EVENT_PUSH = 0.7;
const WIDTH = 260, HEIGHT = 130, LEFT = 22, BOTTOM = 16, MARGIN = 6;

export function moodPanel(dials, judge) {
  const halfLife = slider(byId("mood-settings"), "half-life, turns", { value: 2, min: 0.5, max: 10, step: 0.5 });
  const empathy = judge && slider(byId("mood-settings"), "empathy", { value: 0.5 });
  const events = Object.fromEntries(dials.map((name) => [name, { [name]: EVENT_PUSH }]));
  byId("event").append(new Option("none", ""), ...dials.map((name) => new Option(`something stirs ${name}`, name)));
  let states = [];
  const reset = () => { states = []; byId("mood-plot").replaceChildren(); };
  byId("moody").addEventListener("change", () => { byId("mood-panel").hidden = !byId("moody").checked; reset(); });
  return {
    reset,
    isOn: () => byId("moody").checked,
    current: () => states.at(-1),
    async next(baseline, message, signal) {
      const mood = { baseline, half_life: halfLife.get(), empathy: empathy ? empathy.get() : 0, events, state: states.at(-1) };
      const event = byId("event").value;
      const { emotion } = await ask("mood", { mood, message, events: [event].filter(Boolean) }, signal);
      if (byId("event").value === event) byId("event").value = "";
      return emotion;
    },
    keep(baseline, state) {
      states = [...(states.length ? states : [baseline]), state];
      plot(dials, states);
    },
  };
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function plot(dials, states) {
  const x = (turn) => LEFT + (turn * (WIDTH - LEFT - MARGIN)) / Math.max(states.length - 1, 4);
  const y = (value) => MARGIN + (1 - value) * (HEIGHT - BOTTOM - MARGIN);
  const values = states.map((state) => new Map(Object.entries(state)));
  const moved = dials.filter((name) => values.some((state) => state.get(name)));
  const grid = [0, 0.5, 1].flatMap((value) => [
    shape("line", { x1: LEFT, x2: WIDTH - MARGIN, y1: y(value), y2: y(value) }),
    shape("text", { x: 0, y: y(value) + 3 }, value.toFixed(1)),
  ]);
  const ticks = states.map((_, turn) => turn).filter((turn) => turn % Math.ceil(states.length / 10) === 0);
  const turns = ticks.map((turn) => shape("text", { x: x(turn), y: HEIGHT - 3, "text-anchor": "middle" }, String(turn)));
  const lines = moved.map((name) => {
    const points = values.map((state, turn) => `${x(turn)},${y(state.get(name) ?? 0)}`).join(" ");
    return shape("polyline", { points, fill: "none", stroke: colourOf(dials, name), "stroke-width": 2 });
  });
  const label = `The mood by turn. ${states.map((state, turn) => `${turn}: ${describe(state)}`).join(". ")}`;
  byId("mood-plot").replaceChildren(
    shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label }, ...grid, ...turns, ...lines),
    element("div", { className: "legend hint" }, ...moved.map((name) => element("span", { variables: { colour: colourOf(dials, name) } }, name))),
  );
}
