import { $, ask, classifyPath, element, withModels } from "./common.js";

const pairs = (entries) => entries.map(([name, meaning]) => element("tr", [element("th", name), element("td", String(meaning))]));
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

async function send(body, type) {
  const options = { method: "POST", body, headers: { "Content-Type": type } };
  const reply = await ask(classifyPath($("model").value), options).then((answer) => answer.json(), (error) => ({ error: error.message }));
  $("reply").hidden = false;
  $("reply").textContent = JSON.stringify({ ...reply, rows: reply.rows?.slice(0, 20) }, null, 2);
}

function showExamples(model) {
  const url = quoted(new URL(classifyPath(model.name).slice(0, -1), location.href).href);
  const curl = $("token").hidden ? "curl" : 'curl -H "Authorization: Bearer $FLOWSIFT_TOKEN"';
  const rows = JSON.stringify({ rows: [Object.fromEntries(model.columns.map((name) => [name, 0]))] });
  const examples = [`${curl} ${url} -H 'Content-Type: application/vnd.tcpdump.pcap' --data-binary @capture.pcap`];
  if (model.columns.length) {
    examples.push(`${curl} ${url} -H 'Content-Type: text/csv' --data-binary @flows.csv`);
    examples.push(`${curl} ${url} -H 'Content-Type: application/json' -d ${quoted(rows)}`);
  }
  $("examples").textContent = [...examples, `flowsift classify --server ${location.origin} ${quoted(model.name)} capture.pcap`].join("\n");
  $("body").hidden = $("send").hidden = !model.columns.length;
  $("body").value = rows;
}

$("send").onclick = () => send($("body").value, "application/json");
$("file").onchange = () => send($("file").files[0], "application/octet-stream");
withModels((models, limits) => {
  $("model").onchange = () => showExamples(models[$("model").selectedIndex]);
  if (models.length) showExamples(models[0]);
  $("limits").replaceChildren(...pairs(Object.entries(limits)));
});

const { paths } = await (await ask("openapi.json")).json();
for (const [path, methods] of Object.entries(paths)) {
  for (const [method, { description, parameters = [], responses }] of Object.entries(methods)) {
    const rows = [...parameters.map((each) => [each.name, each.description]), ...Object.entries(responses).map(([status, each]) => [status, each.description])];
    $("routes").append(element("h2", `${method.toUpperCase()} ${path}`), element("p", description), element("table", pairs(rows)));
  }
}
