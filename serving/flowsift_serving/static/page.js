import { $, ask, classifyPath, element, report, withModels } from "./common.js";

const COLOURS = ["#2b6cb0", "#dd6b20", "#2f855a", "#c53030", "#805ad5", "#975a16", "#d53f8c", "#319795", "#b7a21f", "#63b3ed"];
const COLUMNS = ["label", "confidence", "unknown", "incident", "server_name", "src_ip", "dst_ip", "dst_port", "fwd_bytes", "bwd_bytes",
  "expert", "row", "Src IP", "Dst IP", "Dst Port", "Protocol", "Timestamp", "reason"];
const NO_LABEL = "(no label)";
const UNKNOWN = "(unknown)";
const PAGE = 200;
const BINS = 40;

// `entries` pairs each row with its place in the reply, by which the server can explain it.
const view = { file: null, model: "", entries: [], shown: [], label: null, sort: null, descending: false, limit: PAGE };
let colours = new Map();
let latestRequest = 0;

const labelOf = (row) => (row.unknown ? UNKNOWN : row.label || NO_LABEL);
const bytesOf = (row) => (row.fwd_bytes ?? 0) + (row.bwd_bytes ?? 0);

function size(bytes) {
  const step = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 3);
  return `${(bytes / 1000 ** step).toFixed(step ? 1 : 0)} ${["B", "kB", "MB", "GB"][step]}`;
}

// Seconds, or NaN. Only ISO times are read: other spellings do not say which is the day.
function timeOf(row) {
  if (row.first_seen !== undefined) return row.first_seen;
  return /^\d{4}-\d\d-\d\d[ T][\d:.]+$/.test(row.Timestamp) ? Date.parse(`${row.Timestamp.replace(" ", "T")}Z`) / 1000 : NaN;
}

const post = (parameters) => ask(classifyPath(view.model, { file: view.file.name, ...parameters }), {
  method: "POST", body: view.file, headers: { "Content-Type": "application/octet-stream" },
}).then((reply) => reply.json());

async function classify(file) {
  if (!file) return;
  const request = ++latestRequest;
  Object.assign(view, { file, model: $("model").value, label: null, sort: null });
  $("results").hidden = true;
  report(`Reading ${file.name}…`);
  try {
    const { rows, version, skipped_packets: skipped = {}, warnings = [] } = await post();
    if (request !== latestRequest) return;
    view.entries = rows.map((row, place) => ({ row, place, text: Object.values(row).join(" ").toLowerCase() }));
    const unused = Object.entries(skipped).map(([reason, count]) => `${reason} ${count}`).join(", ");
    report(`${file.name}: ${rows.length.toLocaleString()} rows, by ${view.model} version ${version}.${unused && ` Packets not used: ${unused}.`} ${warnings.join(". ")}`);
    $("results").hidden = !rows.length;
    if (rows.length) redraw();
  } catch (error) {
    if (request === latestRequest) report(error.message, true);
  }
}

function redraw() {
  const words = $("filter").value.toLowerCase().split(/\s+/);
  view.shown = view.entries.filter(({ row, text }) =>
    (view.label === null || labelOf(row) === view.label) && (row.unknown || !$("unknown").checked) && words.every((word) => text.includes(word)));
  if (view.sort) {
    const collator = new Intl.Collator(undefined, { numeric: true });
    const order = (a, b) => (typeof a === "string" ? collator.compare(a, b) : (a ?? -1) - (b ?? -1));
    view.shown.sort((a, b) => (view.descending ? -1 : 1) * order(a.row[view.sort], b.row[view.sort]));
  }
  view.limit = PAGE;
  drawLabels();
  drawTimeline();
  drawRows();
}

function bar(label, dimension, share) {
  const made = element("i");
  Object.assign(made.style, { background: colours.get(label), [dimension]: `${100 * share}%` });
  return made;
}

function drawLabels() {
  const groups = [...Map.groupBy(view.entries, ({ row }) => labelOf(row))].sort((a, b) => b[1].length - a[1].length);
  colours = new Map(groups.map(([label], place) => [label, [NO_LABEL, UNKNOWN].includes(label) ? "#a0aec0" : COLOURS[place % COLOURS.length]]));
  $("labels").replaceChildren(...groups.map(([label, entries]) => {
    const bytes = entries.reduce((total, { row }) => total + bytesOf(row), 0);
    const amount = entries.length.toLocaleString() + (bytes ? ` · ${size(bytes)}` : "");
    const parts = [element("span", label), bar(label, "width", entries.length / groups[0][1].length), element("span", amount)];
    const onclick = () => { view.label = view.label === label ? null : label; redraw(); };
    return element("button", parts, { title: label, ariaPressed: String(view.label === label), onclick });
  }));
}

function drawTimeline() {
  const isTimed = view.entries.every(({ row }) => !Number.isNaN(timeOf(row)));
  const position = ({ row, place }) => (isTimed ? timeOf(row) : place + 1);
  const [first, last] = [Math.min, Math.max].map((pick) => view.entries.map(position).reduce((a, b) => pick(a, b)));
  const bins = Map.groupBy(view.shown, (entry) => Math.min(Math.floor(BINS * (position(entry) - first) / (last - first || 1)), BINS - 1));
  const tallest = Math.max(...[...bins.values()].map((entries) => entries.length));
  $("timeline").replaceChildren(...Array.from({ length: BINS }, (_, bin) => {
    const groups = Map.groupBy(bins.get(bin) ?? [], ({ row }) => labelOf(row));
    const labels = [...colours.keys()].filter((label) => groups.has(label));
    const title = labels.map((label) => `${label}: ${groups.get(label).length}`).join("\n");
    return element("div", labels.map((label) => bar(label, "height", groups.get(label).length / tallest)), { title });
  }));
  $("timeline-title").textContent = isTimed ? "Over time" : "Along the table";
  const name = (at) => (isTimed ? `${new Date(1000 * at).toISOString().slice(0, 19).replace("T", " ")} UTC` : `row ${at}`);
  $("span").replaceChildren(element("span", name(first)), element("span", name(last)));
}

function drawRows() {
  const columns = COLUMNS.filter((name) => view.entries.some(({ row }) => (row[name] ?? "") !== ""));
  $("rows").tHead.replaceChildren(element("tr", columns.map((name) => {
    const onclick = () => { Object.assign(view, { descending: view.sort === name && !view.descending, sort: name }); redraw(); };
    const ariaSort = view.sort !== name ? "none" : view.descending ? "descending" : "ascending";
    return element("th", element("button", name, { onclick }), { ariaSort });
  })));
  const cell = (value) => element("td", value === true ? "yes" : value === false ? "" : String(value ?? ""));
  $("rows").tBodies[0].replaceChildren(...view.shown.slice(0, view.limit).map((entry) => element("tr", columns.map((name) => cell(entry.row[name])), {
    tabIndex: 0, onclick: () => open(entry), onkeyup: (event) => event.key === "Enter" && open(entry),
  })));
  $("count").textContent = `${Math.min(view.limit, view.shown.length).toLocaleString()} of ${view.shown.length.toLocaleString()} rows. Open one to see why it got its label.`;
  $("more").hidden = view.limit >= view.shown.length;
}

async function open({ row, place }) {
  const list = element("ul", element("li", row.reason || "Working out why…"), { id: "explanation" });
  $("explanation").replaceWith(list);
  $("detail-title").textContent = row.label ? `${row.label}, ${(100 * row.confidence).toFixed(1)}% sure` : NO_LABEL;
  $("fields").replaceChildren(...Object.entries(row).map(([name, value]) => element("tr", [element("th", name), element("td", String(value ?? ""))])));
  $("detail").showModal();
  if (!row.label) return;
  const lines = await post({ explain: true, row: place + 1 }).then(
    ({ rows: [explained] }) => [...explained.explanation.split(/(?<=\d\)); /), ...(explained.why_expert ? [`${explained.expert}: ${explained.why_expert}`] : [])],
    (error) => [error.message],
  );
  list.replaceChildren(...lines.map((line) => element("li", line)));
}

function download() {
  // A spreadsheet would run a cell that starts like a formula.
  const cell = (value) => (typeof value === "string" ? `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"` : value ?? "");
  const lines = [Object.keys(view.entries[0].row), ...view.shown.map(({ row }) => Object.values(row).map(cell))];
  const href = URL.createObjectURL(new Blob([lines.map((line) => `${line.join(",")}\n`).join("")], { type: "text/csv" }));
  element("a", [], { href, download: `${view.file.name}.labels.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

$("file").onchange = () => { classify($("file").files[0]); $("file").value = ""; };
$("model").onchange = () => classify(view.file);
$("filter").oninput = $("unknown").onchange = redraw;
$("more").onclick = () => { view.limit += PAGE; drawRows(); };
$("download").onclick = download;
document.ondragover = (event) => { event.preventDefault(); $("drop").className = "over"; };
document.ondragleave = () => { $("drop").className = ""; };
document.ondrop = (event) => { event.preventDefault(); $("drop").className = ""; classify(event.dataTransfer.files[0]); };
withModels(() => {});
