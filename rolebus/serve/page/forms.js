// The sheet at the side, and forms.

let openedFrom = null;
const drafts = new Map();

function openSheet(title, ...content) {
  if (!$("sheet").open) openedFrom = document.activeElement?.dataset.key;
  $("sheet-title").textContent = title;
  $("sheet-body").replaceChildren(...present(content));
  $("sheet").showModal();
  ($("sheet-body").querySelector("textarea, input, select") ?? $("close")).focus();
}

// A form that is closed unsent comes back as it was.
function openDraft(title, key, build) {
  if (!drafts.has(key)) drafts.set(key, el("div", { onsent: () => drafts.delete(key) }, build()));
  openSheet(title, drafts.get(key));
}

const field = (label, control) => el("label", {}, label, control);
const option = (value, label = value) => el("option", { value }, label);
const lost = (error) => (error instanceof TypeError ? "The server did not answer. You can try again." : error.message);

// `act` gets the form's values, and the pressed button's label. The first button is the one that Enter presses.
// A refusal is shown in the form, which keeps what was typed.
function form(content, buttons, act) {
  const refusal = el("p", { class: "refusal", role: "alert" });
  const row = el("div", { class: "row" },
    buttons.map((label, place) => el("button", { class: place ? null : "primary", value: label, "data-key": label }, label)));
  const node = el("form", {
    onkeydown(event) {
      if (event.repeat && event.key === "Enter" && event.target.tagName !== "TEXTAREA") return event.preventDefault();
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (!event.repeat) row.firstChild.click();
    },
    async onsubmit(event) {
      event.preventDefault();
      if (node.dataset.sending) return;
      node.dataset.sending = "yes";
      refusal.textContent = "";
      try {
        const values = [...node.elements].filter((control) => control.name).map(({ name, value }) => [name, value]);
        await act(Object.fromEntries(values), event.submitter?.value);
        node.dispatchEvent(new Event("sent", { bubbles: true }));
        if ($("sheet").contains(node)) $("sheet").close();
        await refresh();
      } catch (error) {
        refusal.textContent = lost(error);
      }
      delete node.dataset.sending;
    },
  }, content, row, refusal);
  return node;
}

// For a button without a form. A refusal stays until it is dismissed, or the next attempt begins.
async function attempt(work) {
  $("refused").replaceChildren();
  try {
    return await work();
  } catch (error) {
    const dismiss = button("Dismiss", () => $("refused").replaceChildren(), { class: "quiet" });
    $("refused").replaceChildren(el("div", { class: "note bad title" }, el("p", { class: "text" }, lost(error)), dismiss));
    $("sheet").close();
    $("refused").scrollIntoView({ block: "nearest" });
  }
}

// Posts something that starts a run. The same body has the same id, so sending it again starts nothing new.
function starter() {
  const ids = new Map();
  return async (path, body) => {
    const text = JSON.stringify(body);
    const now = new Date(Date.now() - new Date().getTimezoneOffset() * 60000).toISOString();
    const random = [...crypto.getRandomValues(new Uint8Array(3))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
    if (!ids.has(text)) ids.set(text, `${now.slice(0, 19).replace(/[-:]/g, "").replace("T", "-")}-${random}`);
    location.hash = encodeURIComponent((await server.post(path, { ...body, run_id: ids.get(text) })).run_id);
    openedFrom = null;
    $("sheet").close();
    $("main").focus({ preventScroll: true });
  };
}

const LIMITS = {
  max_cost: { label: "Cost, in dollars", flag: "--max-cost", step: "any" },
  max_tokens: { label: "Tokens", flag: "--max-tokens", step: 1 },
  max_steps: { label: "Steps", flag: "--max-steps", step: 1 },
  max_iterations: { label: "Iterations", flag: "--max-iterations", step: 1 },
  timeout_seconds: { label: "Seconds", flag: "--timeout", step: "any" },
};

function limitField(name, highest, attributes = {}) {
  const { label, step } = LIMITS[name];
  return field(highest == null ? label : `${label} (at most ${highest})`,
    el("input", { name, type: "number", min: 0, max: highest, step, ...attributes }));
}

const limitsIn = (values) => Object.fromEntries(Object.keys(LIMITS).filter((name) => values[name]).map((name) => [name, Number(values[name])]));
