// The form that forks a run. The server says which messages a role would read, and only those can be edited.

const MAX_BOXES = 60;

// A number keeps its digits, which a large one would lose.
const parsedExactly = (text) => JSON.parse(text, (key, value, context) => (typeof value === "number" && JSON.rawJSON ? JSON.rawJSON(context.source) : value));

// Each text in a payload, with the object that holds it. What a change has found `before` is no edit to make.
function textsIn(holder, path = []) {
  return Object.entries(holder).flatMap(([key, value]) => {
    const label = [...path, Array.isArray(holder) ? Number(key) + 1 : key];
    if (typeof value === "string") return value ? [{ holder, key, label: label.join(" › ") }] : [];
    return value && typeof value === "object" && !JSON.isRawJSON?.(value) && !(key === "before" && holder.after) ? textsIn(value, label) : [];
  });
}

// A box has only LF, so text gets its CRLF back.
function textBox(label, text, take) {
  const rows = Math.min(text.split("\n").length + Math.floor(text.length / 90), 16);
  const box = el("textarea", { rows, class: `sized ${text.includes("\n ") ? "mono" : ""}`, spellcheck: "false" }, text);
  const first = box.value;
  box.addEventListener("input", () => take(box.value === first ? text : text.includes("\r\n") ? box.value.replaceAll("\n", "\r\n") : box.value));
  return field(label, box);
}

// `edits` gets the message's new text, and loses it when it is as it was.
function editor({ id, sent_from, text, is_json }, edits) {
  const label = `${sent_from || "User"} said`;
  const payload = is_json && parsedExactly(text);
  const first = is_json ? JSON.stringify(payload, null, 2) : text;
  const take = (now) => (now === first ? delete edits[id] : (edits[id] = now));
  const texts = is_json ? textsIn(payload) : [];
  if (!texts.length || texts.length > MAX_BOXES) return textBox(label, first, take);
  const node = el("div", { role: "group", "aria-label": label },
    el("div", { class: "title" }, el("h3", {}, label), button("Edit as JSON", () => {
      node.replaceChildren(textBox(`${label}, as JSON`, edits[id] ?? first, take));
      node.querySelector("textarea").focus();
    }, { class: "quiet" })),
    texts.map(({ holder, key, label }) => textBox(label, holder[key], (now) => take(JSON.stringify((holder[key] = now, payload), null, 2)))));
  return node;
}

function askForFork(run) {
  const last = Math.max(run.finishedRounds - ENDED.includes(run.summary.status), 0);
  openDraft("Fork", `fork ${run.id} ${run.finishedRounds}`, () => {
    const [messages, start, rounds] = [el("div"), starter(), new Map()];
    async function load(number) {
      const [point, edits] = [await server.get(`${runPath(run.id)}/fork?round=${number}`), {}];
      const note = !point.goes_on ? "The run ends with this round, so a fork would have nothing to do. Choose an earlier one."
        : !point.messages.length && "No role reads a message of this round, so there is nothing to edit.";
      const more = point.messages.length > 50 && `These are the first 50 of ${point.messages.length} messages. rolebus fork --edit takes any.`;
      return { ...point, note, edits, parts: [point.messages.slice(0, 50).map((message) => editor(message, edits)), el("p", { class: "soft" }, note || more)] };
    }
    async function chosen() {
      const number = round.value;
      if (!rounds.has(number)) rounds.set(number, await load(number));
      if (number === round.value && !messages.contains(rounds.get(number).parts[1])) messages.replaceChildren(...present(rounds.get(number).parts));
      return rounds.get(number);
    }
    const show = () => {
      messages.replaceChildren();
      if (round.checkValidity()) chosen().catch((error) => messages.replaceChildren(el("p", { class: "refusal" }, lost(error))));
    };
    const round = el("input", { type: "number", min: 0, max: run.finishedRounds, value: last, required: true, oninput: show });
    show();
    return [
      el("p", { class: "soft" }, "A copy goes on from the end of a round, whose messages you can edit. It pays only for what follows."),
      form([field("After round", round), messages], ["Fork and run"], async () => {
        const { goes_on, note, edits } = await chosen();
        if (!goes_on) throw new Error(note);
        await start(`${runPath(run.id)}/fork`, { round: Number(round.value), edits });
      }),
    ];
  });
}
