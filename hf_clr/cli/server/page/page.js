// Whatever the server sends is set as text, and never as HTML.
"use strict";

const FORBIDDEN = 403;
const element = (id) => document.getElementById(id);

async function call(path, options) {
  const response = await fetch(path, options);
  const body = await response.json();
  if (response.status === FORBIDDEN) element("key-row").hidden = false;
  if (!response.ok) throw new Error(body.error);
  return body;
}

function show({ translatedText = "", warnings = [], error = "" }) {
  element("translation").textContent = translatedText;
  element("error").textContent = error;
  const items = warnings.map((text) => Object.assign(document.createElement("li"), { textContent: text }));
  element("warnings").replaceChildren(...items);
}

async function listDirections() {
  const languages = await call("languages");
  const names = new Map(languages.map(({ code, name }) => [code, name]));
  for (const { code, name, targets } of languages) {
    for (const target of targets) {
      element("direction").add(new Option(`${name} to ${names.get(target)}`, `${code} ${target}`));
    }
  }
  element("send").disabled = false;
}

async function translate(event) {
  event.preventDefault();
  const [source, target] = element("direction").value.split(" ");
  const body = JSON.stringify({ q: element("text").value, source, target, api_key: element("key").value });
  element("send").disabled = true;
  try {
    show(await call("translate", { method: "POST", headers: { "Content-Type": "application/json" }, body }));
  } catch (error) {
    show({ error: error.message });
  } finally {
    element("send").disabled = false;
  }
}

element("form").addEventListener("submit", translate);
listDirections().catch((error) => show({ error: error.message }));
