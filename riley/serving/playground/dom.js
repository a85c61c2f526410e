// Strings only ever become text nodes here, so no message or reply can turn into markup.

const COLOURS = ["#e69f00", "#cc79a7", "#009e73", "#56b4e9", "#8a5dc0", "#0072b2", "#d55e00", "#888888", "#999933"];

export const byId = (id) => document.getElementById(id);
export const colourOf = (dials, name) => COLOURS[dials.indexOf(name) % COLOURS.length];

export function element(tag, properties = {}, ...children) {
  const { variables = {}, ...own } = properties;
  const node = Object.assign(document.createElement(tag), own);
  for (const [name, value] of Object.entries(variables)) node.style.setProperty(`--${name}`, value);
  node.append(...children);
  return node;
}

export function slider(parent, label, { value = 0, min = 0, max = 1, step = 0.05, title = "", variables }) {
  const input = element("input", { type: "range", min, max, step, ariaLabel: label });
  const output = element("output", { ariaHidden: "true" });
  const set = (next) => { input.value = next; output.value = input.value; };
  input.addEventListener("input", () => set(input.value));
  set(value);
  parent.append(element("label", { className: "slider", title, variables }, element("span", {}, label), input, output));
  return { set, get: () => input.valueAsNumber };
}

export function describe(state) {
  const parts = Object.entries(state).filter(([, value]) => value >= 0.005).map(([name, value]) => `${name} ${+value.toFixed(2)}`);
  return parts.join(", ") || "base model";
}
