// The sheet at the side, and what it shows of a step or a file.

let openedFrom = null;

function openSheet(title, ...content) {
  if (!$("sheet").open) openedFrom = document.activeElement?.dataset.key;
  $("sheet-title").textContent = title;
  $("sheet-body").replaceChildren(...present(content));
  $("sheet").showModal();
  ($("sheet-body").querySelector("textarea, input, select") ?? $("close")).focus();
}

const titled = (title, ...content) => [el("h3", {}, title), ...content];
const tucked = (title, value) => value && el("details", {}, el("summary", {}, title), block(value));

function modelParts({ request, value }) {
  const { messages, schema, tools } = request;
  return [
    ...messages.flatMap((turn) => titled(`Prompt: ${turn.role}`,
      turn.content && block(turn.content), turn.tool_calls && block(turn.tool_calls))),
    tucked("Schema", schema),
    tucked("Tools on offer", tools),
    ...(value?.text ? titled(value.cut ? "Reply, cut off" : "Reply", block(value.text)) : []),
    ...(value?.calls ?? []).flatMap((call) => titled(`Tool call: ${call.name}`, block(call.arguments ?? call))),
  ];
}

// Each field on its own, so that code and output keep their line breaks.
function fields(title, value) {
  if (value == null) return [];
  if (typeof value !== "object" || Array.isArray(value)) return titled(title, block(value));
  return Object.entries(value).filter(([, part]) => part !== "").flatMap(([name, part]) => titled(`${title}: ${name}`, block(part)));
}

async function showStep(run, number) {
  const step = await reported(() => source.step(run.id, number));
  if (!step) return;
  const below = (each) => each.parts.flatMap((part) => [part, ...below(part)]);
  const parts = below(run.steps.get(number));
  const used = [step, ...parts].map((each) => each.usage).filter(Boolean);
  const sum = (name) => used.reduce((total, usage) => (total == null || usage[name] == null ? null : total + usage[name]), 0);
  const facts = [
    `${step.role}, round ${step.round}`,
    new Date(step.time * 1000).toLocaleString(),
    step.duration_seconds == null ? "not finished" : seconds(step.duration_seconds),
    used.length > 0 && [`${count(sum("input_tokens"), "token")} in, ${sum("output_tokens").toLocaleString("en")} out`, dollars(sum("cost"))],
  ];
  openSheet(`${step.kind[0].toUpperCase()}${step.kind.slice(1)}: ${step.name}`,
    el("div", { class: "facts" }, present(facts).map((fact) => el("span", {}, fact))),
    step.error && el("p", { class: step.outcome === "failed" ? "refusal text" : "soft text" }, step.error.replace(/^Stop: /, "")),
    step.kind === "model" ? modelParts(step) : [...fields("Given", step.request), ...fields("Result", step.value)],
    parts.length > 0 && titled("Inside it", el("div", run.paint(step.role, "row"), parts.slice(0, 500).map((part) => chip(run, part)))));
}

async function showFile(run, { name, size }) {
  const blob = await reported(() => source.file(run.id, name));
  if (!blob) return;
  const text = await blob.text();
  const save = () => {
    const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
    el("a", { href, download: name.split("/").pop() }).click();
    URL.revokeObjectURL(href);
  };
  const whole = blob.size === size;
  openSheet(name,
    el("p", { class: "row soft" }, count(size, "byte"), whole ? button("Save", save, { class: "quiet" }) : ", not all of which are in this file"),
    text.includes("\0") ? el("p", {}, "This file is not text.") : block(text));
}

function drawFiles(run) {
  $("files-box").hidden = !run.files.length;
  const shown = run.view.opened.has("files") ? run.files : run.files.slice(0, 30);
  redraw("files", shown, () => [
    shown.map((file) => button(file.name, () => showFile(run, file), { class: "mono" })),
    shown.length < run.files.length &&
      button(`+${run.files.length - shown.length} more`, () => change(() => run.view.opened.add("files")), { class: "quiet" }),
  ]);
}
