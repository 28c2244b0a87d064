// A run's heading, its figures and its buttons.

function drawHead(run) {
  const { status, idea, usage, whole_usage, duration_seconds, forked_from, target } = run.summary;
  $("idea").textContent = cut(idea.trim().split("\n")[0], 160) || run.id;
  document.title = `${status === "waiting" ? "(?) " : ""}${cut(idea || run.id, 40)} · rolebus`;
  const spent = duration_seconds + (run.live && run.lastTime && !embedded ? Math.max(Date.now() / 1000 - run.lastTime, 0) : 0);
  const amounts = (used) => [count(tokens(used), "token"), dollars(used.cost)];
  const compare = (first, second) => !embedded && [" (", el("a", { href: compareAddress(first, second), "data-key": `compare ${first} ${second}` }, "compare"), ")"];
  redraw("facts", [status, run.round, usage, Math.round(spent), run.forks], () => [
    statusMark(status),
    present([target, count(run.round, "round"), seconds(spent), amounts(usage)]).map((fact) => el("span", {}, fact)),
    whole_usage && tokens(whole_usage) > tokens(usage) && el("span", {}, `with its shared rounds: ${amounts(whole_usage).join(", ")}`),
    el("span", {}, "run ", el("span", { class: "mono" }, run.id)),
    forked_from && el("span", {}, "forked from ", runLink(forked_from.run_id), ` after round ${forked_from.round}`, compare(forked_from.run_id, run.id)),
    run.forks.slice(0, 10).map((fork) => el("span", {}, runLink(fork.run_id, `fork after round ${fork.forked_from.round}`), compare(run.id, fork.run_id))),
  ]);
}

function drawControls(run) {
  const { status, target, is_here } = run.summary;
  redraw("actions", [status, target, is_here], () => !embedded && [
    run.live && is_here && button("Steer", () => askForGuidance(run)),
    target && ENDED.includes(status) && button("Follow up", () => askForFollowUp(run)),
    target && button("Fork", () => askForFork(run)),
    button("Compare", () => askForOther(run)),
    ["running", "queued", "waiting", "interrupted"].includes(status) &&
      button("Cancel", () => attempt(() => server.post(`${runPath(run.id)}/cancel`).then(refresh))),
  ]);
}
