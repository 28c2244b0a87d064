// Which run is open, and keeping it and the list up to date.

let current = null;
let following = null;
let drawDue = false;
let refreshing = 0;
let targets = [];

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
      setTimeout(openAddress);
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

function draw(run) {
  $("run").hidden = false;
  for (const part of [drawHead, drawControls, drawVerdict, drawQuestions, drawTyping, drawResult, drawGraph, drawLanes, drawFiles, drawConversation]) part(run);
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

// The files and the result are read again only when the run has changed.
async function loadRun(run, turn) {
  const summary = await source.summary(run.id);
  const at = `${summary.last_event_id} ${summary.status}`;
  if (run.result?.at !== at) {
    const [result] = await Promise.all([summary.status !== "running" && source.result(run.id), loadFiles(run)]);
    run.result = { ...result, at };
  }
  if (turn === refreshing || !run.summary) change(() => (run.summary = summary));
  follow(run);
}

async function refresh() {
  const [run, turn] = [current, ++refreshing];
  await reported(async () => {
    if (!embedded) targets = await server.list("api/targets");
    await Promise.all([run && loadRun(run, turn), !embedded && loadList().then(drawList)]);
    if (!run || embedded) return;
    // An old run's forks may be past the end of the list, and new ones are in it.
    const known = (run.olderForks ??= await server.list(`${runPath(run.id)}/forks`));
    const forks = [...known, ...listing.rows].filter((row) => row.forked_from?.run_id === run.id);
    change(() => (run.forks = [...new Map(forks.map((row) => [row.run_id, row])).values()]));
  });
}

function openRun(id, other) {
  stopFollowing();
  current = id && !other ? new Run(id) : null;
  for (const part of drawn.keys()) if (part !== "runs") drawn.delete(part);
  for (const part of ["asks", "talk", "refused"]) $(part).replaceChildren();
  $("run").hidden = true;
  $("comparison").hidden = !other;
  $("side").classList.remove("open");
  $("sheet").close();
  if (other) showComparison(id, other);
  refresh();
}

// The address has a run's id, or two to compare.
function openAddress() {
  try {
    openRun(...location.hash.slice(1).split("/").map(decodeURIComponent));
  } catch {
    openRun("");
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
  addEventListener("hashchange", openAddress);
  document.addEventListener("visibilitychange", () => (document.hidden ? stopFollowing() : refresh()));
  $("new").onclick = askForNewRun;
  setUpList();
  openAddress();
  for (;;) {
    await pause(2000);
    if (!document.hidden) await refresh();
  }
}

start();
