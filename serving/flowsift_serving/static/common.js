// Everything from a file or a model goes into the page as text nodes, never as markup.
export const $ = (id) => document.getElementById(id);

export function element(tag, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[children].flat());
  return made;
}

export async function ask(path, options = {}) {
  const token = $("token").value;
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const reply = await fetch(path, { ...options, headers });
  if (reply.status === 401) $("token").hidden = false;
  if (!reply.ok) throw new Error((await reply.json().catch(() => ({}))).error ?? `The server answered ${reply.status}`);
  return reply;
}

export function report(text, isError = false) {
  $("status").textContent = text;
  $("status").className = isError ? "error" : "";
}

export const classifyPath = (model, parameters = {}) =>
  `v1/models/${encodeURIComponent(model)}/classify?${new URLSearchParams(parameters)}`;

export function withModels(use) {
  const load = async () => {
    try {
      const { models, limits } = await (await ask("v1/models")).json();
      $("model").replaceChildren(...models.map((model) => element("option", model.name, { value: model.name })));
      report("");
      use(models, limits);
    } catch (error) {
      report(error.message, true);
    }
  };
  $("token").onchange = load;
  load();
}
