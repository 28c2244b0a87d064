// Two runs side by side, as `rolebus compare` shows them.

const compareAddress = (first, second) => `#${encodeURIComponent(first)}/${encodeURIComponent(second)}`;

function askForOther(run) {
  const list = el("ul");
  let latest = 0;
  async function find() {
    const turn = ++latest;
    const rows = await server.list(`api/runs?${new URLSearchParams({ limit: 30, words: words.value, originals: true })}`);
    const isKin = (row) => row.forked_from?.run_id === run.id || row.run_id === run.summary.forked_from?.run_id;
    const others = new Map([...(words.value ? [] : run.forks), ...rows.filter(isKin), ...rows].map((row) => [row.run_id, row]));
    others.delete(run.id);
    // The older run comes first, so that a diff shows what has changed since.
    const address = (row) => (row.started < run.summary.started ? compareAddress(row.run_id, run.id) : compareAddress(run.id, row.run_id));
    const items = [...others.values()].map((row) => listItem(row, address(row), words.value));
    if (turn === latest) list.replaceChildren(...(items.length ? items : [el("li", { class: "soft" }, "No other run fits.")]));
  }
  const words = el("input", { type: "search", oninput: () => attempt(find) });
  openSheet("Compare with", field("Find by idea or id", words), list);
  attempt(find);
}

function usageTable(runs) {
  const columns = { Calls: (used) => used.calls, Tokens: (used) => used.tokens.toLocaleString("en"), Cost: (used) => dollars(used.cost), Time: (used) => seconds(used.seconds) };
  const row = (name, both, attributes = {}) => el("tr", attributes, el("th", { scope: "row" }, name),
    Object.values(columns).map((shown) => both.map((used) => el("td", { class: "right" }, used ? shown(used) : "–"))));
  const roles = new Set(runs.flatMap((run) => Object.keys(run.by_role)));
  return el("div", { class: "wide" }, el("table", {},
    el("thead", {}, el("tr", {}, el("th", {}, "Role"), Object.keys(columns).map((name) =>
      [el("th", { class: "right" }, `${name} A`), el("th", { class: "right pair" }, `${name} B`)]))),
    el("tbody", {}, [...roles].map((name) => row(name, runs.map((run) => Object.hasOwn(run.by_role, name) && run.by_role[name]))),
      row("Total", runs.map((run) => run.total), { class: "total" }))));
}

function comparisonParts({ runs, differences, more, rendered }) {
  const part = (title, ...content) => el("section", { "aria-label": title }, el("h2", {}, title), content);
  const said = ({ round, role, what }) => `In round ${round}, ${role} ${what}.`;
  const diff = (place) => built(null, rendered.at(place));
  return [
    el("div", { class: "title" }, el("h1", {}, "Two runs compared"), el("a", { href: compareAddress(runs[1].run_id, runs[0].run_id) }, "Swap")),
    el("div", { class: "sides" }, runs.map((run, place) => el("div", { class: `note ${place ? "good" : "bad"}` },
      el("strong", {}, place ? "B (+) " : "A (−) "), el("span", { class: "mono" }, runLink(run.run_id)),
      el("div", { class: "facts" }, statusMark(run.status),
        present([count(run.rounds, "round"), run.models.join(", "), run.forked_from && `forked from ${run.forked_from[0]} after round ${run.forked_from[1]}`])
          .map((fact) => el("span", {}, fact))),
      run.note && el("p", { class: "refusal" }, run.note)))),
    part("Where they first part", differences.length ? [el("h3", {}, said(differences[0])), diff(0)] : el("p", {}, "Their prompts, replies and messages are the same.")),
    part("By role", usageTable(runs), runs.some((run) => run.forked_from && !run.note) && el("p", { class: "soft" }, "A fork's figures include the rounds that it shares with its original.")),
    part("Outputs", rendered.at(-1) ? diff(-1) : el("p", {}, "Their outputs are the same.")),
    differences.length > 1 && part("Later differences",
      differences.slice(1).map((difference, place) => lazily(said(difference), () => diff(place + 1))),
      more && el("p", { class: "soft" }, "There are more differences.")),
  ];
}

async function showComparison(first, second) {
  const address = location.hash;
  document.title = "Two runs compared · rolebus";
  $("comparison").replaceChildren(el("p", { class: "empty busy" }, "Comparing…"));
  const found = await attempt(() => server.get(`${runPath(first)}/compare/${encodeURIComponent(second)}?rendered=true`));
  if (address === location.hash) $("comparison").replaceChildren(...present(found ? comparisonParts(found) : []));
}
