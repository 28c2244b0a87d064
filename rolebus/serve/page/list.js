// The list of runs, and finding one.

const STATUSES = {
  "Any status": [], Running: ["running", "queued"], Waiting: ["waiting"], Completed: ["completed"], Failed: ["failed", "error", "stalled"],
  "At a limit": ["budget", "max_rounds", "max_steps", "max_iterations", "timeout"], Stopped: ["cancelled", "interrupted"],
};
const AGES = { "Any time": 0, "Past day": 1, "Past week": 7, "Past month": 31 };
// A search looks at every run, so it is repeated less often than the plain list.
const SEARCH_AGAIN_MS = 15000;
const listing = { limit: 100, rows: [], asked: null, at: 0, loading: null };

// The idea from shortly before the first word that was looked for.
function excerpt(idea, words) {
  const word = words.trim().split(/\s+/)[0].toLowerCase();
  const at = word ? idea.toLowerCase().indexOf(word) : -1;
  if (at < 0) return cut(idea, 200);
  return [at > 40 ? `…${idea.slice(at - 20, at)}` : idea.slice(0, at), el("mark", {}, idea.slice(at, at + word.length)), cut(idea.slice(at + word.length), 200)];
}

function listItem({ run_id, idea, status, started, target, forked_from }, href, words, original = null) {
  const fork = forked_from && `↳ Fork after round ${forked_from.round}`;
  return el("li", { class: `listed ${original ? "fork" : ""}` },
    el("a", { href, "aria-current": run_id === current?.id && "page", "data-key": `run ${run_id}`, title: present([target, run_id]).join(": ") },
      el("span", { class: "line" }, fork, idea !== original?.idea && [fork && ": ", idea ? excerpt(idea, words) : run_id]),
      el("span", { class: "row" }, statusMark(status), el("span", { class: "soft" }, present([target, started && dateOf(started)]).join(" · ")))));
}

// Each original with its forks below it, in the place of the newest of them.
function families(rows) {
  const byId = new Map(rows.map((row) => [row.run_id, row]));
  const originalOf = (row) => (byId.get(row.forked_from?.run_id)?.started < row.started ? byId.get(row.forked_from.run_id) : null);
  const rootOf = (row) => (originalOf(row) ? rootOf(originalOf(row)) : row);
  return [...Map.groupBy(rows, rootOf).values()].flatMap((family) =>
    family.sort((a, b) => a.started - b.started).map((row) => [row, originalOf(row)]));
}

const isFiltered = () => Boolean($("words").value.trim() || $("status").selectedIndex || $("age").selectedIndex);

async function loadList() {
  const [days, filters] = [AGES[$("age").value], STATUSES[$("status").value].map((status) => ["status", status])];
  const query = new URLSearchParams([["limit", listing.limit], ["originals", true], ["words", $("words").value], ...filters]);
  const asked = `${query} ${days} ${current?.summary?.status}`;
  if (isFiltered() && asked === listing.asked && Date.now() - listing.at < SEARCH_AGAIN_MS) return;
  // A slow answer is awaited. Asking again would only put it off.
  if (asked === listing.loading) return;
  if (days) query.set("since", Date.now() / 1000 - days * 86400);
  listing.loading = asked;
  try {
    const rows = await server.list(`api/runs?${query}`);
    if (asked === listing.loading) Object.assign(listing, { rows, asked, at: Date.now(), words: $("words").value, filtered: isFiltered() });
  } finally {
    if (asked === listing.loading) listing.loading = null;
  }
}

function drawList() {
  const { rows, words, filtered, limit, asked } = listing;
  if (!asked) return;
  redraw("runs", [rows, words, current?.id], () => families(rows).map(([row, original]) => listItem(row, `#${encodeURIComponent(row.run_id)}`, words, original)));
  $("found").textContent = filtered && !rows.length ? "No run fits." : "";
  $("older").hidden = rows.length < limit || limit === 10000;
  $("new").hidden = !targets.length;
  $("empty").hidden = location.hash.length > 1;
  $("empty").textContent = filtered ? "" : targets.length ? "No runs yet. Start one with New run." : "No runs yet in this ledger.";
  if (!$("empty").hidden && rows.length && !filtered && !$("sheet").open) location.replace(`#${encodeURIComponent(rows[0].run_id)}`);
}

function setUpList() {
  $("status").append(...Object.keys(STATUSES).map((name) => option(name)));
  $("age").append(...Object.keys(AGES).map((name) => option(name)));
  let due = null;
  const search = () => reported(() => loadList().then(drawList));
  $("find").oninput = () => (clearTimeout(due), (due = setTimeout(search, 200)));
  $("find").onsubmit = (event) => (event.preventDefault(), search().then(() => $("runs").querySelector("a")?.focus()));
  $("older").onclick = () => ((listing.limit = Math.min(listing.limit * 3, 10000)), search());
}
