// Where runs come from: the server, or the file itself.

class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const runPath = (id) => `api/runs/${encodeURIComponent(id)}`;

async function request(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...options.headers };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(body.error?.message ?? response.statusText, response.status);
}

const server = {
  get: async (path) => (await request(path)).json(),
  async post(path, body = {}) {
    const headers = { "Content-Type": "application/json" };
    return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
  },
  summary: (id) => server.get(`${runPath(id)}?messages=false`),
  step: (id, step) => server.get(`${runPath(id)}/steps/${step}`),
  list: async (path) => (await server.get(path)).data,
  files: (id) => server.list(`${runPath(id)}/files`),
  file: async (id, name) => (await request(`${runPath(id)}/files/${encodeURIComponent(name)}`)).blob(),
  download: async (id, name) => (await request(`${runPath(id)}/downloads/${name}`)).blob(),
  preview: (id, name) => server.get(`${runPath(id)}/rendered/file?name=${encodeURIComponent(name)}`),
  result: (id) => server.get(`${runPath(id)}/rendered/result`),
  rendered: (id, events) => server.get(`${runPath(id)}/rendered/events?${events.map((event) => `id=${event}`).join("&")}`),

  // Until the run stops. EventSource cannot send a token, so this reads the stream itself.
  async follow(run, take, signal) {
    const response = await request(`${runPath(run.id)}/events?after=${run.lastEvent}`, { signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", read; !(read = await reader.read()).done; ) {
      const entries = (rest + read.value).split("\n\n");
      rest = entries.pop();
      for (const entry of entries) {
        const [, id, data] = /^(?:id: (\d+)\n)?data: (.*)$/s.exec(entry) ?? [];
        const event = data && JSON.parse(data);
        if (event?.type) take({ ...event, event_id: Number(id) });
        run.lastEvent = Number(id ?? run.lastEvent);
      }
    }
  },
};

const embedded = JSON.parse($("data").textContent);

// A prompt is stored as an earlier step, and its difference from that one's: new text, or [start, end] of the old.
function promptOf(step) {
  const deltas = [];
  for (; step !== null; step = embedded.steps[step].request[0]) deltas.push(embedded.steps[step].request[1]);
  const patched = (old, delta) => delta.map((part) => (typeof part === "string" ? part : old.slice(...part))).join("");
  return deltas.reduceRight(patched, "");
}

const embeddedFile = (name) => embedded.files.find((file) => file[0] === name);

function decoded(base64) {
  const text = atob(base64);
  return new Blob([new Uint8Array(text.length).map((_, place) => text.charCodeAt(place))]);
}

const source = !embedded ? server : {
  summary: async () => embedded.run,
  follow: async (run, take) => embedded.events.forEach(take),
  files: async () => embedded.files.map(([name, size]) => ({ name, size })),
  file: async (id, name) => decoded(embeddedFile(name)[2]),
  download: async (id, name) => decoded(embedded.documents[name]),
  preview: async (id, name) => embeddedFile(name)[3],
  result: async () => embedded.result,
  rendered: async (id, events) => Object.fromEntries(events.map((event) => [event, embedded.rendered[event] ?? null])),
  async step(id, number) {
    const step = embedded.steps[number];
    return step.kind === "model" ? { ...step, request: JSON.parse(promptOf(number)) } : step;
  },
};
