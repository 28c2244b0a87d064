// The transcript, newest last, and the replies that are being written.

function messageItem(run, message) {
  const to = message.send_to.filter((name) => name !== "<all>" && name !== "<none>");
  const payload = message.instruct_content && !message.instruct_content["<envelope>"] && message.instruct_content;
  const data = el("details", { ontoggle: () => data.children.length < 2 && data.append(block(payload)) }, el("summary", {}, "Data"));
  return el("li", run.paint(message.sent_from, "message"),
    el("div", { class: "row" },
      el("span", { class: "from" }, message.sent_from || "User"),
      to.length > 0 && el("span", { class: "soft" }, `to ${to.join(", ")}`),
      el("span", { class: "soft" }, message.round ? `${message.cause_by} · round ${message.round}` : "the idea")),
    folded(message.content, prose),
    payload && data);
}

function drawConversation(run) {
  const view = run.view;
  redraw("filter", [view.role], () => view.role !== null &&
    button(`Only ${cut(view.role || "User", 24)} ✕`, () => change(() => (view.role = null)), { class: "quiet" }));
  redraw("talk", [run.messages.length, view.role, view.shown], () => {
    const all = run.messages
      .filter((message) => view.role === null || message.sent_from === view.role)
      .sort((a, b) => a.round - b.round || (a.rank === b.rank ? 0 : a.rank - b.rank));
    const earlier = all.length - view.shown;
    const more = () => change(() => (view.shown *= 3));
    return [
      earlier > 0 && el("li", {}, button(`Show earlier (${count(earlier, "message")})`, more, { class: "quiet", "data-key": "earlier" })),
      all.slice(-view.shown).map((message) => (message.item ??= messageItem(run, message))),
    ];
  });
  const typing = run.live ? [...run.typing.values()].slice(0, 10) : [];
  redraw("typing", typing.map(({ text }) => text.length), () => typing.map(({ role, text }) =>
    el("li", run.paint(role, "message"),
      el("div", { class: "row" }, el("span", { class: "from" }, role), el("span", { class: "soft busy" }, "is writing")),
      prose(text.slice(-4000)))));
}
