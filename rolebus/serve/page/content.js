// Builds the trees that the server makes of Markdown, code and diffs: text, or [tag, attributes, ...children].

const TAGS = new Set("div span p br hr pre code em strong s mark blockquote ul ol li dl dt dd h1 h2 h3 h4 h5 h6 thead tbody tr th td details summary".split(" "));
const PICTURES = { png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp", svg: "svg+xml" };

// As an image from a data URL, an SVG runs no script and loads nothing.
function figure(run, { name, data }, caption) {
  const kind = PICTURES[name.split(".").pop().toLowerCase()];
  if (!kind || !(data || run.files.some((file) => file.name === name))) {
    return el("span", { class: "soft" }, "[", caption.length ? caption : name, ": no such picture among the run's files]");
  }
  const image = el("img", { alt: name });
  (data ? Promise.resolve(data) : source.file(run.id, name).then(base64Of))
    .then((base64) => (image.src = `data:image/${kind};base64,${base64}`), (error) => (image.alt = `${name}: ${error.message}`));
  return el("figure", {}, image, !data && el("figcaption", {}, caption.length ? caption : name));
}

// With `whole`, nothing is left behind a button.
function built(run, node, whole = false) {
  if (!Array.isArray(node)) return node;
  const [tag, attributes, ...rest] = node;
  if (tag === "pre" && !whole && rest.length === 1 && typeof rest[0] === "string") return block(rest[0]);
  const children = rest.map((child) => built(run, child, whole));
  const file = tag === "file" && run.files.find(({ name }) => name === attributes.name);
  if (file) return el("button", { type: "button", class: "link", onclick: () => showFile(run, file) }, children);
  if (tag === "file") return el("span", {}, children, attributes.name && ` (${attributes.name})`);
  if (tag === "figure") return figure(run, attributes, children);
  if (tag === "table") return el("div", { class: "wide" }, el("table", {}, children));
  if (tag === "a") return el("a", { href: attributes.href, title: attributes.href, target: "_blank", rel: "noopener noreferrer" }, children);
  return el(TAGS.has(tag) ? tag : "span", { class: attributes.class || null, start: attributes.start, value: attributes.value }, children);
}

// Fetches the trees of these events. Only what is in sight is ever rendered.
async function render(run, events) {
  const wanted = events.filter((event) => !run.rendered.has(event));
  for (let start = 0; start < wanted.length; start += 300) {
    const trees = await source.rendered(run.id, wanted.slice(start, start + 300));
    for (const [event, tree] of Object.entries(trees)) run.rendered.set(Number(event), tree);
  }
}

// Whether these events can be drawn. If not, the page is drawn again once they can.
function isRendered(run, events) {
  if (events.every((event) => run.rendered.has(event))) return true;
  // Figures and links need the files that the same events have brought.
  run.rendering ??= Promise.all([loadFiles(run), render(run, events)])
    .then(() => change(), () => {}).finally(() => (run.rendering = null));
  return false;
}

function clamped(node) {
  const lines = node.textContent.split("\n").length + node.querySelectorAll("br, li, tr, p").length;
  if (lines < 32 && node.textContent.length < 3500) return node;
  const open = () => (box.classList.remove("clamped"), more.remove());
  const box = el("div", { class: "clamped", tabindex: -1, onfocusin: open }, node);
  const more = button("Show all", () => (open(), box.focus({ preventScroll: true })), { class: "quiet" });
  return [box, more];
}

// A reply under a schema, which may stop anywhere, as lines of words.
function unfinishedText(text) {
  const json = text.replace(/^\s*```json\s*/, "").trimStart();
  if (!/^\[?\s*\{\s*("|$)/.test(json)) return text;
  const unescaped = (raw) => raw.replace(/\\(?:u(\w{4})|(.))/gs, (_, hex, sign) =>
    (hex ? String.fromCharCode(parseInt(hex, 16)) : { n: "\n", t: "\t", r: "" }[sign] ?? sign));
  let lines = "";
  for (const [token, words, isKey] of json.matchAll(/"((?:[^"\\]+|\\.)*)(?:"(\s*:)?)?|-?\d[\d.eE+-]*|true|false/gs)) {
    if (isKey) lines += `${lines.endsWith(": ") ? "\n" : ""}${unescaped(words).replaceAll("_", " ")}: `;
    else lines += `${words === undefined ? token : unescaped(words)}\n`;
  }
  return lines.trimEnd();
}
