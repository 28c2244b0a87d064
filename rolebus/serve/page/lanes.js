// A lane for each role across the rounds. Only one window of rounds is in the page at a time.

const LANES = { rounds: 20, roles: 50, steps: 6 };

function chip(run, step) {
  const busy = step.open && run.live;
  const name = step.verdict?.summary ?? (["model", "sandbox"].includes(step.kind) ? step.kind : step.name);
  const time = step.kind === "action" || step.verdict || step.duration_seconds == null ? "" : ` ${seconds(step.duration_seconds)}`;
  const outcome = step.verdict?.ok === false ? "failed" : step.outcome;
  return button(`${{ failed: "✕ ", stopped: "‖ " }[outcome] ?? ""}${name}${time}`, () => showStep(run, step.step), {
    class: `chip ${step.kind} ${outcome ?? ""} ${busy ? "busy" : ""}`,
    title: `${step.kind}: ${step.name}`,
    "data-key": `step ${step.step}`,
  });
}

function cell(run, role, round) {
  const steps = role.turns.get(round);
  if (!steps) return el("td");
  const key = `${round} ${role.name}`;
  const main = steps.filter((step) => step.kind !== "effect" || step.outcome === "failed" || (step.open && run.live));
  const lastResult = steps.findLast((step) => step.verdict);
  const few = (main.length ? main : steps).filter((step, place) => place < LANES.steps || step === lastResult);
  const shown = run.view.opened.has(key) ? steps : few;
  const hidden = steps.length - shown.length;
  const open = () => change(() => run.view.opened.add(key));
  return el("td", { class: "awake" }, el("div", { class: "row" },
    steps.length ? shown.map((step) => chip(run, step)) : el("span", { class: "soft" }, "woke"),
    hidden > 0 && button(`+${hidden}`, open, { class: "chip quiet", "data-key": key, "aria-label": `Show ${count(hidden, "more step")}` })));
}

function drawLanes(run) {
  const latest = Math.max(run.round - LANES.rounds + 1, 1);
  const first = Math.min(run.view.firstRound ?? latest, latest);
  const rounds = Array.from({ length: Math.min(LANES.rounds, run.round) }, (_, n) => first + n);
  const move = (to) => change(() => (run.view.firstRound = to >= latest ? null : Math.max(to, 1)));
  redraw("paging", [first, latest > 1, first === latest], () => latest > 1 && [
    button("First", () => move(1), { class: "quiet", disabled: first === 1 }),
    button("Earlier", () => move(first - LANES.rounds), { class: "quiet", disabled: first === 1 }),
    button("Later", () => move(first + LANES.rounds), { class: "quiet", disabled: first === latest }),
    button("Latest", () => move(Infinity), { class: "quiet", disabled: first === latest }),
  ]);
  const usage = run.summary?.usage.by_role ?? {};
  const box = $("lanes");
  const following = box.scrollLeft + box.clientWidth >= box.scrollWidth - 4 && run.live;
  redraw("lanes", [run.version, first, run.view.opened.size, run.view.role, run.live, usage], () => {
    const all = [...run.roles.values()];
    const active = all.length > LANES.roles ? all.filter((role) => rounds.some((round) => role.turns.has(round))) : all;
    const roles = run.roles.has(run.view.role) && active.length > LANES.roles ? [run.role(run.view.role)] : active;
    const rows = roles.slice(0, LANES.roles).map((role) => {
      const used = Object.hasOwn(usage, role.name) && usage[role.name];
      const spent = used ? count(tokens(used), "token") + (used.cost ? `, ${dollars(used.cost)}` : "") : "";
      return el("tr", run.paint(role.name),
        el("th", { scope: "row" }, el("span", { title: role.name }, role.name), el("small", {}, role.turns.size ? spent : run.live ? "not yet" : "never woke")),
        rounds.map((round) => cell(run, role, round)));
    });
    return [
      el("table", {},
        el("thead", {}, el("tr", {}, el("td"), rounds.map((round) => el("th", { scope: "col" }, `Round ${round}`)))),
        el("tbody", {}, rows)),
      rows.length < all.length && el("p", { class: "soft" }, `${rows.length} of ${count(all.length, "role")}.`),
    ];
  });
  if (following) box.scrollLeft = box.scrollWidth;
}
