// The conversation, newest last, and the replies that are being written.

const soft = (text) => text && el("span", { class: "soft" }, text);
const speaker = (name) => el("span", { class: "from" }, name || "User");
const tree = (run, event) => built(run, run.rendered.get(event.latest ?? event.event_id));

// Its content is built when it is first opened.
function lazily(summary, build, open = false) {
  const node = el("details", { open, ontoggle: () => node.children.length < 2 && node.append(el("div", {}, build())) }, el("summary", {}, summary));
  return node;
}

function messageItem(run, entry) {
  const { message, round } = entry;
  const to = message.send_to.filter((name) => name !== "<all>" && name !== "<none>");
  const payload = message.instruct_content && !message.instruct_content["<envelope>"] && message.instruct_content;
  const body = el("div", {}, clamped(tree(run, entry)));
  const toggle = ({ target }) => {
    const isRaw = target.getAttribute("aria-pressed") === "false";
    target.setAttribute("aria-pressed", isRaw);
    body.replaceChildren(...present(isRaw ? [block(message.content), payload && titled("Payload", block(payload))] : [clamped(tree(run, entry))]));
  };
  return [
    el("div", { class: "row" }, speaker(message.sent_from), soft(to.length > 0 && `to ${to.join(", ")}`),
      soft(!round ? "the idea" : message.sent_from ? `${message.cause_by} · round ${round}` : "follow-up"),
      button("Source", toggle, { class: "quiet tools", "aria-pressed": "false", "data-key": `source ${entry.event_id}`, title: "The exact text, and the payload" })),
    body,
  ];
}

function questionItem(run, entry) {
  const { question: { role, data }, ending } = entry;
  if (!data?.tool) {
    return [el("div", { class: "row" }, speaker(role), soft(ending ? "asked" : "asks")), clamped(tree(run, entry)),
      ending && el("div", { class: "answer" }, el("strong", {}, "Answer: "), el("span", { class: "text" }, ending.answer || "(nothing)"))];
  }
  // As the tool loop reads an answer.
  const isApproved = ending && /^y(es)?(,? (please|thanks|thank you))?[.!]*$/i.test(ending.answer.trim());
  const why = ending && !isApproved && ending.answer.replace(/^no?\b[:,.]?\s*/i, "");
  const outcome = !ending ? "Not decided" : isApproved ? "Approved" : "Denied";
  return lazily([speaker(role), `asked to use ${data.tool} `, el("span", { class: `status ${!ending ? "warn" : isApproved ? "good" : "bad"}` }, outcome), why && `: ${why}`],
    () => tree(run, entry));
}

const callItem = (run, entry) => lazily(
  [speaker(entry.role), "calls ", el("code", {}, cut(`${entry.name} ${Object.values(entry.arguments).map((value) => cut(asText(value), 60)).join(", ")}`, 110)),
    entry.ending?.is_error && el("span", { class: "refusal" }, " ", cut(entry.ending.text.split("\n")[0], 140))],
  () => [tree(run, entry), entry.ending && titled("Result", tree(run, entry.ending))]);

const ITEMS = {
  MessagePublished: messageItem,
  QuestionAsked: questionItem,
  ToolCalled: callItem,
  Thought: (run, entry) => [el("div", { class: "row" }, speaker(entry.role), soft("thinks")), clamped(tree(run, entry))],
  GuidanceAdded: (run, { to, text }) => [el("div", { class: "row" }, speaker(""), soft(`guidance for ${to || "whichever role is next"}`)), el("div", { class: "text" }, text)],
  RoleJoined: (run, { role }) => el("div", { class: "row" }, speaker(role), soft("joins")),
  RoleLeft: (run, { role }) => el("div", { class: "row" }, speaker(role), soft("leaves")),
  StepFinished(run, entry) {
    const { ok, summary } = entry.verdict;
    const isOpen = !ok || JSON.stringify(run.rendered.get(entry.event_id)).includes('["figure"');
    return lazily([speaker(entry.role), el("span", { class: `status ${ok ? "good" : "bad"}` }, summary)], () => (ok ? tree(run, entry) : clamped(tree(run, entry))), isOpen);
  },
};

function drawConversation(run) {
  const view = run.view;
  redraw("filter", [view.role], () => view.role !== null &&
    button(`Only ${cut(view.role || "User", 24)} ✕`, () => change(() => (view.role = null)), { class: "quiet" }));
  const all = run.entries
    .filter((entry) => view.role === null || entry.role === view.role)
    .sort((a, b) => a.round - b.round || (a.rank === b.rank ? 0 : a.rank - b.rank));
  const shown = all.slice(-view.shown);
  const events = shown.flatMap((entry) => present([entry.latest ?? entry.event_id, entry.ending?.event_id]));
  if (!isRendered(run, events)) return;
  const earlier = all.length - shown.length;
  const item = (entry) => el("li", run.paint(entry.role, `message ${entry.type === "MessagePublished" ? "" : "aside"}`), ITEMS[entry.type](run, entry));
  redraw("talk", [events, earlier], () => [
    earlier > 0 && el("li", {}, button(`Show earlier (${earlier.toLocaleString("en")})`, () => change(() => (view.shown *= 3)), { class: "quiet", "data-key": "earlier" })),
    shown.map((entry) => (entry.item ??= item(entry))),
  ]);
}

// Each reply is whole, and follows its end unless the reader has scrolled back.
function drawTyping(run) {
  const typing = run.live ? [...run.typing].slice(0, 10) : [];
  $("typing-box").hidden = !typing.length;
  redraw("typing", typing.map(([step]) => step), () => typing.map(([, { role }]) =>
    el("li", run.paint(role, "message"), el("div", { class: "row" }, speaker(role), el("span", { class: "soft busy" }, "is writing")),
      el("div", { class: "text", tabindex: 0 }))));
  $("typing").querySelectorAll(".text").forEach((box, place) => {
    const [text, isAtEnd] = [unfinishedText(typing[place][1].text), box.scrollTop + box.clientHeight >= box.scrollHeight - 8];
    if (box.textContent === text) return;
    box.textContent = text;
    if (isAtEnd) box.scrollTop = box.scrollHeight;
  });
}
