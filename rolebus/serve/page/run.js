// What a run's events add up to.

class Run {
  constructor(id) {
    this.id = id;
    this.summary = null;
    this.files = [];
    this.roles = new Map();
    this.forks = [];
    this.result = null;
    // The conversation: messages, questions, calls, test results and guidance. `open` has those that await their end.
    this.entries = [];
    this.open = new Map();
    this.rendered = new Map();
    this.steps = new Map();
    this.typing = new Map();
    this.notices = [];
    this.cards = {};
    this.round = 0;
    this.finishedRounds = 0;
    this.version = 0;
    this.lastEvent = 0;
    this.lastTime = 0;
    this.lastRank = 0;
    // What the reader has chosen to see.
    this.view = { role: null, firstRound: null, shown: 100, opened: new Set() };
  }

  get live() {
    return this.summary?.status === "running";
  }

  role(name, about = {}) {
    if (!this.roles.has(name)) {
      const rank = this.roles.size;
      const hue = (235 + rank * 137.5) % 360;
      this.roles.set(name, { name, rank, hue, about, turns: new Map(), busy: false, wroteTo: new Set() });
    }
    return this.roles.get(name);
  }

  paint(name, more = "") {
    const role = this.roles.get(name);
    return { class: `who ${role ? "" : "user"} ${more}`, hue: role?.hue };
  }

  turn(name, round) {
    const turns = this.role(name).turns;
    if (!turns.has(round)) turns.set(round, []);
    return turns.get(round);
  }

  settle() {
    for (const role of this.roles.values()) role.busy = false;
    for (const step of this.steps.values()) step.open = false;
    this.typing.clear();
  }

  take(event) {
    if (event.type === "TextDelta") {
      const step = this.steps.get(event.step);
      const before = event.restart ? "" : (this.typing.get(event.step)?.text ?? "");
      if (!step || step.open) this.typing.set(event.step, { role: event.role, text: before + event.text });
      return;
    }
    this.version += 1;
    this.lastTime = event.time;
    this.round = Math.max(this.round, event.round);
    this[event.type]?.(event);
  }

  RunStarted(event) {
    for (const about of event.roles) this.role(about.name, about);
  }

  RunResumed() { this.settle(); }
  RunStopped() { this.settle(); }
  RoundFinished(event) { this.finishedRounds = event.round; }
  Notice(event) { if (!this.notices.includes(event.text)) this.notices.push(event.text); }
  TurnFinished(event) { this.role(event.role).busy = false; }

  TurnStarted(event) {
    this.turn(event.role, event.round);
    this.role(event.role).busy = true;
  }

  // Within a round, entries go by hire order. One of a role inside another's turn stays with the entry before it.
  enter(event, role, rank = this.roles.get(role)?.rank ?? this.lastRank) {
    this.lastRank = Number.isFinite(rank) ? rank : this.lastRank;
    this.entries.push({ ...event, role, rank });
    return this.entries.at(-1);
  }

  MessagePublished(event) {
    const { message, role } = event;
    this.enter(event, message.sent_from, role ? this.role(role).rank : Infinity);
    for (const name of message.send_to) if (this.roles.has(name)) this.role(name).wroteTo.add(role);
  }

  // A turn that is entered again asks again, and its diff may have changed.
  QuestionAsked(event) {
    const key = `question ${event.question.id}`;
    if (!this.open.has(key)) this.open.set(key, this.enter(event, event.question.role));
    this.open.get(key).latest = event.event_id;
  }

  close(key, ending) {
    Object.assign(this.open.get(key) ?? {}, { ending, item: null });
    this.open.delete(key);
  }

  QuestionAnswered(event) { this.close(`question ${event.id}`, event); }
  ToolCalled(event) { this.open.set(`call ${event.role} ${event.id}`, this.enter(event, event.role)); }
  ToolReturned(event) { this.close(`call ${event.role} ${event.id}`, event); }
  Thought(event) { this.enter(event, event.role); }
  GuidanceAdded(event) { this.enter({ ...event, to: event.role }, "", this.roles.get(event.role)?.rank); }
  RoleLeft(event) { this.enter(event, event.role, Infinity); }

  RoleJoined(event) {
    this.role(event.role, event.description);
    this.enter(event, event.role, Infinity);
  }

  StepStarted(event) {
    // A role that runs inside another's turn shows in that one's lane.
    const parent = this.steps.get(event.parent);
    const step = { ...event, open: true, owner: parent?.owner ?? event.role, parts: [] };
    this.steps.set(event.step, step);
    parent?.parts.push(step);
    this.turn(step.owner, event.round).push(step);
  }

  StepFinished(event) {
    const { step, duration_seconds, outcome, usage, verdict } = event;
    const known = Object.assign(this.steps.get(step) ?? {}, { duration_seconds, outcome, usage, verdict, ended: event.event_id, open: false });
    this.typing.delete(step);
    // What code has printed inside a tool is in that tool's result.
    if (verdict && this.steps.get(known.parent)?.kind !== "tool") this.enter(event, event.role);
  }
}
