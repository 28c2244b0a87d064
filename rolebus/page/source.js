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
  files: (id) => server.get(`${runPath(id)}/files`),
  file: async (id, name) => (await request(`${runPath(id)}/files/${encodeURIComponent(name)}`)).blob(),

  // EventSource cannot send a token, so this reads the stream itself, and goes on from the last id.
  async follow(id, take, signal) {
    let last = "0";
    while (!signal.aborted) {
      try {
        const response = await request(`${runPath(id)}/events?follow=true`, { signal, headers: { "Last-Event-ID": last } });
        const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
        for (let rest = "", read; !(read = await reader.read()).done; ) {
          const entries = (rest + read.value).split("\n\n");
          rest = entries.pop();
          for (const entry of entries) {
            const found = /^(?:id: (\d+)\n)?data: (.*)$/s.exec(entry);
            if (found) take(JSON.parse(found[2]));
            last = found?.[1] ?? last;
          }
        }
      } catch (error) {
        if (!(error instanceof Refusal || error instanceof TypeError || signal.aborted)) throw error;
      }
      await pause(1000);
    }
  },
};

const embedded = JSON.parse($("data").textContent);

const source = !embedded ? server : {
  summary: async () => embedded.run,
  follow: async (id, take) => embedded.events.forEach(take),
  files: async () => embedded.files.map(([name, size]) => ({ name, size })),
  file: async (id, name) => new Blob([embedded.files.find((file) => file[0] === name)[2]]),
  async step(id, number) {
    const step = structuredClone(embedded.steps[number]);
    if (step.kind === "model") step.request.messages = step.request.messages.map((n) => JSON.parse(embedded.turns[n]));
    return step;
  },
};
