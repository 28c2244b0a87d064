// Why a run has stopped, and what would let it go on.

const WHY = {
  completed: "The run completed.",
  interrupted: "Its process ended without saying why.",
  queued: "It is waiting for a worker.",
};
const ENDED = ["completed", "failed", "stalled"];
const REACHED = { budget: ["max_cost", "max_tokens"], max_steps: ["max_steps"], max_iterations: ["max_iterations"], timeout: ["timeout_seconds"] };

function command(run, verb, ...words) {
  const ledger = run.summary.ledger ? ["--ledger", quoted(run.summary.ledger)] : [];
  return el("pre", {}, ["rolebus", verb, quoted(run.id), ...words, ...ledger].join(" "));
}

// The limits that the run has used up. A stop for another cause, such as an unknown price, has none.
function limitsReached({ status, limits = {}, usage, error }) {
  const isUsedUp = {
    max_cost: usage.cost == null ? error?.includes(" has spent ") : usage.cost >= limits.max_cost,
    max_tokens: tokens(usage) >= limits.max_tokens,
    max_iterations: error?.endsWith(" iterations."),
  };
  return (REACHED[status] ?? []).filter((name) => limits[name] != null && (!(name in isUsedUp) || isUsedUp[name]));
}

function wayOn(run) {
  const { status, target, limits, usage } = run.summary;
  if (embedded || status === "queued" || status === "completed") return null;
  if (ENDED.includes(status)) return target && el("p", { class: "soft" }, "Follow up tells the team how to go on. Fork tries again from an earlier round.");
  const reached = limitsReached(run.summary);
  const elsewhere = command(run, "resume", ...reached.flatMap((name) => [LIMITS[name].flag, "N"]));
  const highest = targets.find(({ name }) => name === target)?.limits;
  if (!highest) return [el("p", { class: "soft" }, "This server does not have the run's team. Go on with it on the command line:"), elsewhere];
  const used = (name) => Math.max(limits[name], { max_cost: usage.cost, max_tokens: tokens(usage) }[name] ?? 0);
  const flags = reached.filter((name) => highest[name] <= used(name)).map((name) => LIMITS[name].flag);
  if (flags.length) {
    return [el("p", {}, `It has reached this server's own limit. Whoever runs the server can start it again with a higher ${flags.join(" and ")}, `,
      "and the run can then be resumed here. Or go on with it on the command line:"), elsewhere];
  }
  const higher = (name) => Math.min(name === "max_cost" ? Number((2 * used(name) || 1).toPrecision(2)) : Math.ceil(2 * used(name) || 10), highest[name] ?? Infinity);
  const hint = reached.length ? "It goes on with a higher limit. Finished calls are not paid for again."
    : { max_rounds: "Resume gives it as many rounds again.", error: "Mend the cause, and resume it. Finished calls are not made again." }[status]
      ?? (status in REACHED ? "A higher limit would not help. Mend the cause, and resume it." : "It can go on from where it was.");
  return [el("p", { class: "soft" }, hint),
    form(el("div", { class: "limits" }, reached.map((name) => limitField(name, highest[name], { value: higher(name), required: true }))),
      status === "error" ? ["Resume", "Resume with new replies"] : ["Resume"], (values, pressed) => {
        const low = reached.find((name) => Number(values[name]) <= used(name));
        if (low) throw new Error(`The run has used ${Number(used(low).toPrecision(6))} already, so it needs more than that.`);
        return server.post(`${runPath(run.id)}/resume`, { limits: limitsIn(values), ask_again: pressed !== "Resume", last_event_id: run.summary.last_event_id });
      })];
}

function drawVerdict(run) {
  const { status, error, never_woke, pending, target, last_event_id } = run.summary;
  const names = (list) => cut(list.join(", "), 300);
  const stopped = !run.live && status !== "waiting";
  const [first, ...rest] = (error ?? WHY[status] ?? status).split("\n");
  redraw("verdict", [stopped && [status, error, last_event_id, target, targets], run.notices.length], () => [
    stopped && el("div", { class: `note ${toneOf(status)}` },
      el("p", { class: "text" }, el("strong", {}, first)),
      rest.length > 0 && clamped(block(rest.join("\n"))),
      pending.length > 0 && !error?.includes("Still with news") && el("p", { class: "soft" }, `Still with news: ${names(pending)}`),
      never_woke.length > 0 && el("p", { class: "soft" }, `Never woke: ${names(never_woke)}`),
      wayOn(run)),
    run.notices.length > 0 && el("div", { class: "note warn" }, clamped(el("div", {}, run.notices.map((text) => el("p", { class: "text" }, text))))),
  ]);
}
