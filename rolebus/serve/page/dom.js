// Elements are only ever built here, from text nodes, so no text can become markup.

const $ = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "hue") node.style.setProperty("--hue", value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of present(children)) node.append(child);
  return node;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const button = (label, onclick, attributes = {}) =>
  el("button", { type: "button", "data-key": label, onclick, ...attributes }, label);

function focusOn(key) {
  [...document.querySelectorAll("[data-key]")].find((node) => node.dataset.key === key)?.focus({ preventScroll: true });
}

// Draws a part again only if its signature has changed, and keeps the keyboard's place in it.
const drawn = new Map();
function redraw(id, signature, build) {
  const mark = JSON.stringify(signature);
  if (drawn.get(id) === mark) return;
  drawn.set(id, mark);
  const key = $(id).contains(document.activeElement) && document.activeElement.dataset.key;
  $(id).replaceChildren(...present([build()]));
  if (key) focusOn(key);
}

const cut = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const tokens = (usage) => usage.input_tokens + usage.output_tokens;
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

function dollars(cost) {
  if (cost == null) return "cost unknown";
  return cost > 0 && cost < 0.0001 ? "<$0.0001" : `$${cost.toFixed(cost > 0 && cost < 1 ? 4 : 2)}`;
}

function seconds(n) {
  if (n < 1) return `${Math.round(n * 1000)} ms`;
  return n < 120 ? `${n.toFixed(n < 10 ? 1 : 0)} s` : `${Math.floor(n / 60)} min ${Math.floor(n % 60)} s`;
}

const TONES = { completed: "good", running: "live", queued: "live", failed: "bad", error: "bad" };
const toneOf = (status) => TONES[status] ?? "warn";
const statusMark = (status) => el("span", { class: `status ${toneOf(status)}` }, status.replace("_", " "));

// Long text is laid out only when it is asked for.
function folded(text, build, length = 4000) {
  if (text.length <= length) return build(text);
  const more = button(`Show all ${count(text.length, "character")}`, () => whole.replaceWith(build(text)), { class: "quiet" });
  const whole = el("div", {}, build(cut(text, length)), more);
  return whole;
}

const block = (value) => folded(asText(value), (text) => el("pre", {}, text), 20000);

// Words for a shell, so that a command can be pasted as it is.
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const runLink = (id, label = id) => (embedded ? label : el("a", { href: `#${encodeURIComponent(id)}`, "data-key": `to ${id}` }, label));
const dateOf = (time) => new Date(time * 1000).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

function save(name, blob) {
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

const base64Of = (blob) => new Promise((resolve, reject) => {
  const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result.split(",").pop()), onerror: () => reject(reader.error) });
  reader.readAsDataURL(new Blob([blob], { type: "application/octet-stream" }));
});
