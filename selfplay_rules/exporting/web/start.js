// Starts the page, or names the file that keeps it from starting. It has no static import, since
// a missing one would keep it from running.

const MAIN = "./main.js";
/** How a script refers to another. */
const REFERENCE = /"(\.\/[\w-]+\.m?js)"/g;

const $ = (id) => document.getElementById(id);
const fault = (file, message) => Object.assign(new Error(message), { file });

function hasRules(link) {
  try {
    return link.sheet.cssRules.length > 0;
  } catch {
    return false; // Browsers differ in what a stylesheet that failed leaves behind.
  }
}

function checkStyles() {
  for (const link of document.querySelectorAll("link[rel=stylesheet]")) {
    if (!hasRules(link)) throw fault(link.getAttribute("href"), "no stylesheet arrived");
  }
}

async function fetchScript(file) {
  const response = await fetch(new URL(file, import.meta.url));
  if (!response.ok) throw new Error(`the host answered ${response.status}`);
  const type = response.headers.get("Content-Type") ?? "no type";
  if (!/(java|ecma)script/i.test(type)) throw new Error(`the host sent ${type}, not JavaScript`);
  return response.text();
}

/** A browser does not say which import failed, so follow the references until one does. */
async function findScriptFault() {
  const files = new Set([MAIN]);
  for (const file of files) {
    try {
      for (const [, name] of (await fetchScript(file)).matchAll(REFERENCE)) files.add(name);
    } catch (error) {
      return fault(file, error.message);
    }
  }
  return null;
}

$("unstarted").remove();
try {
  checkStyles();
  const { start } = await import(MAIN);
  await start();
} catch (error) {
  const { file, message, cause } = error.file ? error : ((await findScriptFault()) ?? error);
  $("headline").textContent = file
    ? `Cannot load ${file.replace(/^\.\//, "")}`
    : "Cannot start the page";
  $("detail").textContent = cause?.message ?? message;
  document.body.dataset.state = "failed";
}
