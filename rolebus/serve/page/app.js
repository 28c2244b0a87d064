// Which run is open, and keeping it and the list up to date.

const WHY = {
  completed: "The run completed.",
  interrupted: "Its process ended without saying why. It can be resumed.",
  queued: "It is waiting for a worker.",
};

let current = null;
let following = null;
let drawDue = false;
let refreshing = 0;
let listed = 100;

function change(edit) {
  edit?.();
  if (drawDue) return;
  drawDue = true;
  setTimeout(() => {
    drawDue = false;
    if (current?.summary) draw(current);
  }, 30);
}

function askForToken() {
  if ($("sheet").open) return;
  openSheet("This server needs its token", form(field("Token", el("input", { name: "token", type: "password", required: true })),
    ["Open"], async ({ token }) => {
      sessionStorage.setItem("token", token.trim());
      await server.get("api/targets");
    }));
}

async function reported(work) {
  try {
    const result = await work();
    $("trouble").hidden = true;
    return result;
  } catch (error) {
    if (error.status === 401) return askForToken();
    $("trouble").textContent = error instanceof TypeError ? "The server does not answer. Trying again." : error.message;
    $("trouble").hidden = false;
  }
}

function drawHead(run) {
  const { status, idea, error, never_woke, pending, usage, duration_seconds, forked_from, output, target } = run.summary;
  $("idea").textContent = cut(idea.trim().split("\n")[0], 160) || run.id;
  document.title = `${cut(idea || run.id, 40)} · rolebus`;
  const spent = duration_seconds + (run.live && run.lastTime && !embedded ? Math.max(Date.now() / 1000 - run.lastTime, 0) : 0);
  redraw("facts", [status, run.round, usage, Math.round(spent)], () => [
    statusMark(status),
    present([target, count(run.round, "round"), seconds(spent), count(tokens(usage), "token"), dollars(usage.cost)])
      .map((fact) => el("span", {}, fact)),
    el("span", {}, "run ", el("span", { class: "mono" }, run.id)),
    forked_from && el("span", {}, "forked from ",
      embedded ? forked_from.run_id : el("a", { href: `#${encodeURIComponent(forked_from.run_id)}` }, forked_from.run_id),
      ` after round ${forked_from.round}`),
  ]);
  const names = (list) => cut(list.join(", "), 300);
  // The message that carries a typed output has it in words.
  const worded = run.messages.slice(-20).findLast((message) => JSON.stringify(message.instruct_content) === JSON.stringify(output));
  redraw("verdict", [status, error, output, worded?.id, run.notices.length], () => [
    !run.live && status !== "waiting" && el("div", { class: `note ${toneOf(status)}` },
      el("p", { class: "text" }, el("strong", {}, error ?? WHY[status] ?? status)),
      status === "completed" && output != null && (worded || typeof output === "string" ? folded(worded?.content ?? output, prose) : block(output)),
      pending.length > 0 && !error?.includes("Still with news") && el("p", { class: "soft" }, `Still with news: ${names(pending)}`),
      never_woke.length > 0 && el("p", { class: "soft" }, `Never woke: ${names(never_woke)}`)),
    run.notices.length > 0 && el("div", { class: "note warn" }, run.notices.slice(0, 20).map((text) => el("p", { class: "text" }, text))),
  ]);
}

function draw(run) {
  $("run").hidden = false;
  for (const part of [drawHead, drawControls, drawGraph, drawLanes, drawFiles, drawConversation]) part(run);
}

function drawList(runs, targets) {
  redraw("runs", [runs, current?.id], () => runs.map(({ run_id, idea, status, started, target }) =>
    el("li", {}, el("a", { href: `#${encodeURIComponent(run_id)}`, "aria-current": run_id === current?.id && "page", "data-key": `run ${run_id}`, title: present([target, run_id]).join(": ") },
      el("span", { class: "line" }, cut(idea, 80) || run_id),
      el("span", { class: "row" }, statusMark(status),
        el("span", { class: "soft" }, new Date(started * 1000).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" })))))));
  $("older").hidden = runs.length < listed;
  $("new").hidden = !targets.length;
  $("new").onclick = () => askForNewRun(targets);
  $("empty").hidden = Boolean(current);
  $("empty").textContent = targets.length ? "No runs yet. Start one with New run." : "No runs yet in this ledger.";
  if (!current && runs.length) location.replace(`#${encodeURIComponent(runs[0].run_id)}`);
}

// A browser has six connections for all its tabs, so a stream is open only while there is something to see.
function follow(run) {
  const behind = !run.version || run.summary.last_event_id > run.lastEvent;
  if (following || run !== current || !(behind || (run.live && !embedded))) return;
  const mine = (following = new AbortController());
  let due = null;
  source.follow(run, (event) => {
    change(() => run.take(event));
    if (["RunStopped", "RunResumed", "QuestionAsked"].includes(event.type) && !embedded) {
      clearTimeout(due);
      due = setTimeout(refresh, 20);
    }
  }, mine.signal).catch((error) => {
    if (!(error instanceof Refusal || error instanceof TypeError || mine.signal.aborted)) throw error;
  }).finally(() => following === mine && (following = null));
}

function stopFollowing() {
  following?.abort();
  following = null;
}

async function refresh() {
  const [run, turn] = [current, ++refreshing];
  await reported(async () => {
    if (!embedded) drawList(...(await Promise.all([server.list(`api/runs?limit=${listed}`), server.list("api/targets")])));
    if (!run) return;
    const [summary, files] = await Promise.all([source.summary(run.id), source.files(run.id)]);
    if (turn === refreshing || !run.summary) change(() => Object.assign(run, { summary, files }));
    follow(run);
  });
}

function openRun(id) {
  stopFollowing();
  current = id ? new Run(id) : null;
  for (const part of drawn.keys()) if (part !== "runs") drawn.delete(part);
  $("run").hidden = true;
  $("side").classList.remove("open");
  refresh();
}

function idInAddress() {
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return "";
  }
}

async function start() {
  const root = document.documentElement.style;
  root.colorScheme = (!embedded && localStorage.getItem("theme")) || "";
  $("theme").onclick = () => {
    const dark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.colorScheme = dark ? "light" : "dark";
    if (!embedded) localStorage.setItem("theme", root.colorScheme);
  };
  $("skip").onclick = () => $("main").focus();
  $("close").onclick = () => $("sheet").close();
  $("sheet").onclose = () => openedFrom && focusOn(openedFrom);
  $("show-runs").onclick = () => $("show-runs").setAttribute("aria-expanded", $("side").classList.toggle("open"));
  document.body.classList.toggle("shared", Boolean(embedded));
  if (embedded) return openRun(embedded.run.run_id);
  const token = new URLSearchParams(location.search).get("token");
  if (token) {
    sessionStorage.setItem("token", token);
    history.replaceState(null, "", location.pathname + location.hash);
  }
  addEventListener("hashchange", () => openRun(idInAddress()));
  document.addEventListener("visibilitychange", () => (document.hidden ? stopFollowing() : refresh()));
  $("older").onclick = () => refresh((listed = Math.min(listed * 3, 10000)));
  openRun(idInAddress());
  for (;;) {
    await pause(2000);
    if (!document.hidden) await refresh();
  }
}

start();
