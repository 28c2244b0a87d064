// What the sheet shows of a step.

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
  return Object.entries(value).flatMap(([name, part]) => titled(`${title}: ${name}`, block(part === "" ? '""' : part)));
}

async function showStep(run, number) {
  const { verdict, ended } = run.steps.get(number);
  const [step] = (await attempt(() => Promise.all([source.step(run.id, number), verdict && render(run, [ended])]))) ?? [];
  if (!step) return;
  const recorded = () => [...fields("Given", step.request), ...fields("Result", step.value)];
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
    step.kind === "model" ? modelParts(step) : !verdict ? recorded() : [
      el("p", { class: `status ${verdict.ok ? "good" : "bad"}` }, verdict.summary),
      built(run, run.rendered.get(ended)),
      el("details", {}, el("summary", {}, "As recorded"), recorded()),
    ],
    parts.length > 0 && titled("Inside it", el("div", run.paint(step.role, "row"), parts.slice(0, 500).map((part) => chip(run, part)))));
}
