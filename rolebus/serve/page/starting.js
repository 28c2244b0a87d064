// The forms that give a team work: a new run, a follow-up and guidance.

const MAX_ATTACHED_BYTES = 29_000_000;

function attachments() {
  const input = el("input", { type: "file", multiple: true });
  return {
    field: field("Attach files", input),
    async read() {
      const size = [...input.files].reduce((total, file) => total + file.size, 0);
      if (size > MAX_ATTACHED_BYTES) {
        throw new Error(`These files have ${count(size, "byte")}, and the page sends at most ${count(MAX_ATTACHED_BYTES, "byte")}. rolebus run --attach takes more.`);
      }
      return Promise.all([...input.files].map(async (file) => ({ name: file.name, data: await base64Of(file) })));
    },
  };
}

// What a person can choose for one team. A role's value has a prefix, since a role may have any name.
function choicesFor({ roles, humans, open_seats, limits }) {
  const name = field("Your name", el("input", { name: "name", value: "Guest", maxlength: 100 }));
  const seats = roles.filter((role) => !humans.includes(role)).slice(0, 200).map((role) => option(`=${role}`, `Play ${role}`));
  name.hidden = true;
  return [
    humans.length > 0 && el("p", { class: "soft" }, `You play ${humans.join(", ")}.`),
    roles.length > 1 && field("Your part", el("select", { name: "part", onchange: (event) => (name.hidden = event.target.value !== "new") },
      option("", humans.length ? "No other" : "Only watch"), open_seats && option("new", "Join under your own name"), seats)),
    name,
    el("details", {}, el("summary", {}, "Limits"),
      el("div", { class: "limits" }, Object.keys(LIMITS).map((limit) => limitField(limit, limits[limit], { placeholder: limits[limit] })))),
    el("p"),
  ];
}

function askForNewRun() {
  openDraft("New run", "new", () => {
    const [files, choices, start] = [attachments(), el("div"), starter()];
    const show = () => choices.replaceChildren(...present(choicesFor(targets.find(({ name }) => name === team.value))));
    const team = el("select", { name: "target", onchange: show }, targets.map(({ name }) => option(name)));
    show();
    return form([field("Team", team), field("Idea", el("textarea", { name: "idea", rows: 6 })), files.field, choices], ["Start"],
      async ({ target, idea, part, name, ...values }) => {
        const humans = !part ? [] : [part === "new" ? name.trim() : part.slice(1)];
        await start("api/runs", { target, idea, humans, limits: limitsIn(values), attachments: await files.read() });
      });
  });
}

function askForFollowUp(run) {
  openDraft("Follow up", `follow up ${run.id}`, () => {
    const files = attachments();
    // If the reply to a follow-up is lost, the run has moved on from here, and the server refuses the same again.
    let sent = null;
    return form([field("A further message to the team", el("textarea", { name: "follow_up", required: true })), files.field], ["Send"],
      async ({ follow_up }) => {
        if (sent?.follow_up !== follow_up) sent = { follow_up, last_event_id: current.summary.last_event_id };
        await server.post(`${runPath(run.id)}/resume`, { ...sent, attachments: await files.read() });
      });
  });
}

function askForGuidance(run) {
  openDraft("Steer", `steer ${run.id}`, () => [
    el("p", { class: "soft" }, "Guidance joins a role's next prompt."),
    form([
      field("Guidance", el("textarea", { name: "text", required: true })),
      field("For", el("select", { name: "role" }, option("", "Whichever is next"), [...run.roles.keys()].slice(0, 500).map((name) => option(name)))),
    ], ["Send"], (values) => server.post(`${runPath(run.id)}/steer`, values)),
  ]);
}
