// Forms that act on a run.

const field = (label, control) => el("label", {}, label, control);

// `act` gets the form's values. The first button is the one that Enter presses. A refusal is shown in the form, which keeps what was typed.
function form(content, buttons, act) {
  const refusal = el("p", { class: "refusal", role: "alert" });
  const row = el("div", { class: "row" },
    buttons.map((label, place) => el("button", { class: place ? null : "primary", value: label }, label)));
  const node = el("form", {
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && node.requestSubmit(row.firstChild),
    async onsubmit(event) {
      event.preventDefault();
      if (node.dataset.sending) return;
      node.dataset.sending = "yes";
      try {
        const values = [...node.elements].filter((control) => control.name).map(({ name, value }) => [name, value]);
        await act(Object.fromEntries(values), event.submitter?.value);
        $("sheet").close();
        await refresh();
        setTimeout(() => document.activeElement === document.body && ($("asks").querySelector("textarea, input") ?? $("main")).focus({ preventScroll: true }), 100);
      } catch (error) {
        refusal.textContent = error.message;
      }
      delete node.dataset.sending;
    },
  }, content, row, refusal);
  return node;
}

const goTo = (started) => (location.hash = encodeURIComponent(started.run_id));

function askForNewRun(targets) {
  openSheet("New run", form([
    field("Team", el("select", { name: "target" }, targets.map(({ name }) => el("option", { value: name }, name)))),
    field("Idea", el("textarea", { name: "idea", rows: 6 })),
  ], ["Start"], async (values) => goTo(await server.post("api/runs", values))));
}

function askForFork(run) {
  const messages = el("div");
  const round = el("input", { name: "round", type: "number", min: 0, max: run.finishedRounds, value: run.finishedRounds, required: true });
  const ofRound = () => run.messages.filter((message) => message.round === Number(round.value)).slice(0, 50);
  const list = () => messages.replaceChildren(...ofRound().map((message) =>
    field(`${message.sent_from || "User"} said`, el("textarea", { name: message.id, rows: 5 }, message.content))));
  round.addEventListener("input", list);
  list();
  openSheet("Fork", el("p", { class: "soft" }, "A copy goes on from the end of a round, whose messages you can edit. It pays only for what follows."),
    form([field("After round", round), messages], ["Fork and run"], async (values) => {
      const edited = ofRound().filter(({ id, content }) => values[id] !== content.replace(/\r\n?/g, "\n"));
      const edits = Object.fromEntries(edited.map(({ id }) => [id, values[id]]));
      goTo(await server.post(`${runPath(run.id)}/fork`, { round: Number(values.round), edits }));
    }));
}

function askForGuidance(run) {
  const roles = [...run.roles.keys()].slice(0, 500).map((name) => el("option", { value: name }, name));
  openSheet("Steer", el("p", { class: "soft" }, "Guidance joins the next prompt of an agent's tool loop."), form([
    field("Guidance", el("textarea", { name: "text", required: true })),
    field("For", el("select", { name: "role" }, el("option", { value: "" }, "Whichever is next"), roles)),
  ], ["Send"], (values) => server.post(`${runPath(run.id)}/steer`, values)));
}

function askForFollowUp(run) {
  openSheet("Follow up", form(field("A further message to the team", el("textarea", { name: "follow_up", required: true })),
    ["Send"], (values) => server.post(`${runPath(run.id)}/resume`, values)));
}

function questionCard(run, { id, role, prompt, data }) {
  const send = (answer) => server.post(`${runPath(run.id)}/resume`, { answers: { [id]: answer } });
  const answering = data?.tool
    ? form(field("If you deny it, why?", el("input", { name: "why" })),
      ["Deny", "Approve"], ({ why }, pressed) => send(pressed === "Approve" ? "yes" : `no${why && ": "}${why}`))
    : form(field("Your answer", el("textarea", { name: "answer" })), ["Answer"], ({ answer }) => send(answer));
  return el("div", { class: "note warn" },
    el("strong", {}, data?.tool ? `${role} wants to use ${data.tool}` : `${role} asks`),
    data?.tool ? fields("Argument", data.arguments) : el("div", { class: "text" }, prompt),
    run.summary.target && answering);
}

function drawControls(run) {
  const { status, target, questions } = run.summary;
  const ended = ["completed", "failed", "stalled"].includes(status);
  const post = (what) => () => reported(() => server.post(`${runPath(run.id)}/${what}`).then(refresh));
  redraw("actions", [status, target, run.hasToolLoop], () => !embedded && [
    target && run.live && run.hasToolLoop && button("Steer", () => askForGuidance(run)),
    target && !ended && !["running", "queued", "waiting"].includes(status) && button("Resume", post("resume"), { title: "Under this server's limits" }),
    target && ended && button("Follow up", () => askForFollowUp(run)),
    target && button("Fork", () => askForFork(run)),
    ["running", "queued", "waiting", "interrupted"].includes(status) && button("Cancel", post("cancel")),
  ]);
  // A card stays as it is while others are answered, with what has been typed into it.
  const open = status === "waiting" || run.live ? questions : [];
  redraw("asks", open.map(({ id }) => id), () => open.map((question) => (run.cards[question.id] ??= questionCard(run, question))));
}
