// The team: the user at the top, and each role below the first one that wakes it.

const GRAPH = { roles: 30, width: 268, row: 64, height: 30, perRow: 2 };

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

function placesOf(roles, edges) {
  const depths = new Map([["", 0]]);
  for (const [name, depth] of depths) {
    for (const edge of edges) if (edge.from === name && !depths.has(edge.to)) depths.set(edge.to, depth + 1);
  }
  const levels = [];
  for (const name of ["", ...roles.map((role) => role.name)]) (levels[depths.get(name) ?? roles.length + 1] ??= []).push(name);
  const rows = levels.flatMap((names) => {
    const size = names.length % 3 && names.length < 5 ? GRAPH.perRow : 3;
    return Array.from({ length: Math.ceil(names.length / size) }, (_, n) => names.slice(n * size, n * size + size));
  });
  return new Map(rows.flatMap((names, row) => names.map((name, place) => {
    const room = GRAPH.width / names.length;
    return [name, { row, x: room * (place + 0.5), y: 18 + row * GRAPH.row, width: Math.min(room - 10, 132) }];
  })));
}

function curve(from, to) {
  const half = GRAPH.height / 2;
  if (to.row === from.row + 1) {
    const [top, bottom] = [from.y + half, to.y - half - 2];
    const end = to.x + (from.x - to.x) / 5;
    return `M${from.x} ${top}C${from.x} ${top + 18} ${end} ${bottom - 18} ${end} ${bottom}`;
  }
  if (to.row === from.row) {
    const side = from.x < to.x ? 1 : -1;
    const y = from.y - side * half;
    return `M${from.x + side * 22} ${y}Q${(from.x + to.x) / 2} ${y - side * 24} ${to.x - side * 22} ${y - side * 2}`;
  }
  // Downwards on the left, and back up on the right.
  const side = to.row > from.row ? -1 : 1;
  const [start, end] = [from.x + (side * from.width) / 2, to.x + side * (to.width / 2 + 2)];
  const bow = side * Math.min(22 + 12 * Math.abs(to.row - from.row), 70);
  return `M${start} ${from.y}C${start + bow} ${from.y} ${end + bow} ${to.y} ${end} ${to.y}`;
}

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
        svg("text", { x, y }, cut(name || "User", Math.floor(width / 7))));
    });
    const tip = svg("marker", { id: "tip", viewBox: "0 0 8 8", refX: 6, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
      svg("path", { d: "M0 0L8 4L0 8z" }));
    const arrows = edges.map(({ from, to, label }) =>
      svg("path", { d: curve(places.get(from), places.get(to)), "marker-end": "url(#tip)" }, svg("title", {}, label)));
    const height = Math.max(...[...places.values()].map((place) => place.y)) + 30;
    const others = run.roles.size - roles.length;
    return [
      svg("svg", { viewBox: `-6 0 ${GRAPH.width + 12} ${height}` }, svg("defs", {}, tip), arrows, nodes),
      others > 0 && el("p", { class: "soft" }, `And ${count(others, "more role")}.`),
    ];
  });
}
