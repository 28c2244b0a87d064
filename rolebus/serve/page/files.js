// A run's result and files, to read and to save.

async function loadFiles(run) {
  run.files = await source.files(run.id);
}

const saveFile = (run, name) => attempt(async () => save(name.split("/").pop(), await source.file(run.id, name)));

async function showFile(run, { name, size }) {
  const preview = await attempt(() => source.preview(run.id, name));
  if (!preview) return;
  openSheet(name, el("p", { class: "row soft" }, count(size, "byte"), button("Save", () => saveFile(run, name))), built(run, preview));
}

function drawFiles(run) {
  $("files-box").hidden = !run.files.length;
  const shown = run.view.opened.has("files") ? run.files : run.files.slice(0, 30);
  redraw("files", shown, () => [
    shown.map((file) => button(file.name, () => showFile(run, file), { class: "mono" })),
    shown.length < run.files.length &&
      button(`+${run.files.length - shown.length} more`, () => change(() => run.view.opened.add("files")), { class: "quiet" }),
  ]);
}

function drawResult(run) {
  const { report, patch, at } = run.result ?? {};
  $("result-box").hidden = run.live || !run.result || (embedded || run.summary.status === "waiting" ? !report && !patch : false);
  const download = (label, name, title) =>
    button(label, () => attempt(async () => save(`${run.id}-${name}`, await source.download(run.id, name))), { title });
  const notebook = JSON.stringify(run.summary.output?.notebook ?? "");
  const own = run.files.filter(({ name }) => name.endsWith(".ipynb") && notebook.endsWith(`/${name}"`)).at(-1);
  redraw("downloads", [at, own], () => [
    el("span", { class: "soft" }, "Save"),
    report && download("Report", "report.md", "The result, in Markdown"),
    own && button("Notebook", () => saveFile(run, own.name), { title: "It needs the attachments, which are in the archive" }),
    patch && download("Patch", "change.patch", "For git apply"),
    !embedded && run.files.length > 0 && download("Archive", "files.zip", "All files with their folders, as one zip file"),
    !embedded && download("Page", "run.html", "This page as one file, with every prompt and file"),
  ]);
  redraw("result", [at], () => [
    report ? built(run, report) : el("p", { class: "soft" }, "The run has given no result."),
    patch && el("details", {}, el("summary", {}, "What it changed"), built(run, patch)),
  ]);
}
