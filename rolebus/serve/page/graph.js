// The team: the user at the top, and each role below the first one that wakes it.

const GRAPH = { roles: 30, width: 268, gap: 34, height: 30 };

function edgesOf(roles) {
  const causes = (role) => (role.about.actions?.length ? role.about.actions : [role.name]);
  const sources = [["", ["UserRequirement"]], ...roles.map((role) => [role.name, causes(role)])];
  return roles.flatMap((role) => sources.flatMap(([name, made]) => {
    const watch = role.about.watch ?? [];
    const watched = made.filter((cause) => watch.includes(cause) || watch.includes("<all>"));
    const label = watched.join(", ") || (role.wroteTo.has(name) && "By name");
    return name !== role.name && label ? [{ from: name, to: role.name, label }] : [];
  }));
}

// A level of more than three roles is a group in two columns, and arrows go to the group.
function placesOf(roles, edges) {
  const depths = new Map([["", 0]]);
  for (const [name, depth] of depths) {
    for (const edge of edges) if (edge.from === name && !depths.has(edge.to)) depths.set(edge.to, depth + 1);
  }
  const levels = [];
  for (const name of ["", ...roles.map((role) => role.name)]) (levels[depths.get(name) ?? roles.length + 1] ??= []).push(name);
  const places = new Map();
  let top = 3;
  levels.filter(Boolean).forEach((names, row) => {
    const lines = names.length > 3 ? Math.ceil(names.length / 2) : 1;
    const height = lines > 1 ? lines * (GRAPH.height + 6) + 6 : GRAPH.height;
    const group = lines > 1 && { row, x: GRAPH.width / 2, y: top + height / 2, width: GRAPH.width - 36, height };
    const [columns, span] = group ? [2, group.width - 6] : [names.length, GRAPH.width - 24];
    names.forEach((name, n) => places.set(name, {
      row, group, height: GRAPH.height,
      x: (GRAPH.width - span) / 2 + (span / columns) * ((n % columns) + 0.5),
      y: top + GRAPH.height / 2 + (group ? 6 + Math.floor(n / 2) * (GRAPH.height + 6) : 0),
      width: Math.min(span / columns - 6, 132),
    }));
    top += height + GRAPH.gap;
  });
  return places;
}

function curve(from, to) {
  if (to.row === from.row + 1) {
    const [top, bottom] = [from.y + from.height / 2, to.y - to.height / 2 - 2];
    const end = to.x + (from.x - to.x) / 5;
    return `M${from.x} ${top}C${from.x} ${top + 18} ${end} ${bottom - 18} ${end} ${bottom}`;
  }
  if (to.row === from.row && to !== from) {
    const side = from.x < to.x ? 1 : -1;
    const y = from.y - (side * from.height) / 2;
    return `M${from.x + side * 22} ${y}Q${(from.x + to.x) / 2} ${y - side * 24} ${to.x - side * 22} ${y - side * 2}`;
  }
  // Downwards on the left, and back up on the right.
  const side = to.row > from.row ? -1 : 1;
  const [start, end] = [from.x + (side * from.width) / 2, to.x + side * (to.width / 2 + 2)];
  const bowed = (x) => Math.min(Math.max(x + side * (22 + 12 * Math.abs(to.row - from.row)), -10), GRAPH.width + 10);
  const apart = to === from ? 12 : 0;
  return `M${start} ${from.y + apart}C${bowed(start)} ${from.y + apart} ${bowed(end)} ${to.y - apart} ${end} ${to.y - apart}`;
}

const middleCut = (text, n) => (text.length > n ? `${text.slice(0, n - 5)}…${text.slice(-4)}` : text);

function drawGraph(run) {
  const roles = [...run.roles.values()].slice(0, GRAPH.roles);
  const states = roles.map((role) => [role.busy && run.live, role.turns.size > 0, role.wroteTo.size]);
  redraw("graph", [states, run.view.role], () => {
    const edges = edgesOf(roles);
    const places = placesOf(roles, edges);
    const nodes = [...places].map(([name, { x, y, width }]) => {
      const role = run.roles.get(name);
      const state = role && (role.busy && run.live ? "busy" : role.turns.size ? "" : "asleep");
      const choose = () => change(() => (run.view.role = run.view.role === name ? null : name));
      const onkeydown = (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), choose());
      const label = `${name || "User"}${state === "asleep" ? ", never woke" : ""}. Show only its messages`;
      const chosen = run.view.role === name;
      return svg("g", {
        ...run.paint(name, `${state ?? ""} ${chosen ? "chosen" : ""}`),
        role: "button", tabindex: 0, "aria-label": label, "aria-pressed": String(chosen), "data-key": `role ${name}`,
        onclick: choose, onkeydown,
      },
        svg("title", {}, label),
        svg("rect", { x: x - width / 2, y: y - GRAPH.height / 2, width, height: GRAPH.height, rx: name ? 7 : 15 }),
        svg("text", { x, y }, middleCut(name || "User", Math.floor(width / 6.8))));
    });
    const tip = svg("marker", { id: "tip", viewBox: "0 0 8 8", refX: 6, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
      svg("path", { d: "M0 0L8 4L0 8z" }));
    const box = (name) => places.get(name).group || places.get(name);
    const curves = new Map(edges.map(({ from, to, label }) => [curve(box(from), box(to)), label]));
    const arrows = [...curves].map(([d, label]) => svg("path", { d, "marker-end": "url(#tip)" }, svg("title", {}, label)));
    const groups = present([...new Set([...places.values()].map((place) => place.group))]).map(({ x, y, width, height }) =>
      svg("rect", { class: "group", x: x - width / 2, y: y - height / 2, width, height, rx: 10 }));
    const height = Math.max(...[...places.values()].map((place) => place.y)) + 30;
    const others = run.roles.size - roles.length;
    return [
      svg("svg", { viewBox: `-6 0 ${GRAPH.width + 12} ${height}` }, svg("defs", {}, tip), groups, arrows, nodes),
      others > 0 && el("p", { class: "soft" }, `And ${count(others, "more role")}.`),
    ];
  });
}
