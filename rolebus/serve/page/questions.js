// The open questions and approvals.

// A card that has just appeared or moved takes no decision, so a second click cannot land on another call.
const SETTLE_MS = 1000;
let settled = 0;
let cardPlaces = "";

function holdDecisions() {
  settled = performance.now() + SETTLE_MS;
  setTimeout(change, SETTLE_MS);
}

function answerForm(run, { id, prompt, data }) {
  const send = (answer) => {
    holdDecisions();
    armCards(run);
    return server.post(`${runPath(run.id)}/resume`, { answers: { [id]: answer } });
  };
  if (data?.tool) {
    return form(field("If you deny it, why?", el("input", { name: "why" })),
      ["Deny", "Approve"], ({ why }, pressed) => send(pressed === "Approve" ? "yes" : `no${why && ": "}${why}`));
  }
  const buttons = /\(yes\b[^\n]*\bno\b[^\n]*\)\s*$/.test(prompt) ? ["Answer", "Yes", "No"] : ["Answer"];
  return form(field("Your answer", el("textarea", { name: "answer" })), buttons, ({ answer }, pressed) => {
    if (pressed !== "Answer" && answer.trim()) throw new Error(`${pressed} would leave out what you wrote. Press Answer to send that.`);
    return send(pressed === "Answer" ? answer : pressed.toLowerCase());
  });
}

function answerElsewhere(run, { id }) {
  if (run.live) return el("p", { class: "soft" }, "Another process is running it, and may be asking on its terminal.");
  return [el("p", { class: "soft" }, `${embedded ? "This page is a copy" : "This server does not have the run's team"}. Answer on the command line:`),
    command(run, "answer", '"..."', "--question", id)];
}

function questionCard(run, question, event) {
  const card = (run.cards[question.id] ??= { form: run.summary.target && answerForm(run, question) });
  return el("div", { class: "note warn" },
    el("strong", {}, question.data?.tool ? `${question.role} wants to use ${question.data.tool}` : `${question.role} asks`),
    built(run, run.rendered.get(event), true),
    card.form && (!run.live || run.summary.is_here) ? card.form : answerElsewhere(run, question),
    run.live && run.summary.is_here && el("p", { class: "soft" }, "You can send this once the work under way has paused."));
}

function armCards(run) {
  for (const each of $("asks").querySelectorAll("form button")) each.disabled = run.live || performance.now() < settled;
}

function drawQuestions(run) {
  const { status, questions, target, is_here } = run.summary;
  const open = status === "waiting" || run.live ? questions : [];
  const events = open.map(({ id }) => run.open.get(`question ${id}`)?.latest);
  if (events.every(Boolean) && isRendered(run, events)) {
    // A form is kept with what has been typed into it, and with the keyboard's place.
    const focused = $("asks").contains(document.activeElement) && document.activeElement;
    const signature = [events, run.live, target, is_here];
    const isNew = drawn.get("asks") !== JSON.stringify(signature);
    redraw("asks", signature, () => open.map((question, place) => questionCard(run, question, events[place])));
    if (isNew && focused?.isConnected) focused.focus({ preventScroll: true });
    else if (isNew && (focused || [document.body, $("main")].includes(document.activeElement))) {
      ($("asks").querySelector("textarea, input") ?? $("main")).focus({ preventScroll: true });
    }
  }
  const places = JSON.stringify([drawn.get("asks"), [...$("asks").querySelectorAll("form .row")].map((row) => row.offsetTop)]);
  if (places !== cardPlaces && $("asks").firstChild) holdDecisions();
  cardPlaces = places;
  armCards(run);
}
