// The server renders every page. This keeps an open page current, and sends forms in place.
//
// main[data-live=S]    read the page again every S seconds, and when main[data-stream] says so
// [data-keep]          never overwritten, since it holds what the user typed
// [data-same]          stands for an element that has not changed since main[data-seq]
// form[data-stay]      sent in place; form[data-follow] then opens the page that the answer names
"use strict";

const HEADERS = { "X-Console": "1" };
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const clock = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function showLocalTimes(within) {
  for (const time of all("time", within)) time.textContent = clock.format(new Date(time.dateTime));
}

// Staying current

/** Make `old` like `next` in place, so that focus, selection, scrolling and folds survive. */
function morph(old, next) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  if (next.hasAttribute("data-same") || next.hasAttribute("data-keep") || old.isEqualNode(next)) return;
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const known = new Map([...old.children].filter((each) => each.id).map((each) => [each.id, each]));
  const wanted = new Set([...next.children].map((each) => each.id));
  for (const [id, each] of known) if (!wanted.has(id)) each.remove();
  let place = old.firstChild;
  for (const child of [...next.childNodes]) {
    let match = known.get(child.id);
    if (match) {
      // Removing what stands before it, rather than moving the element, keeps its focus.
      while (place && !place.id) place = dropped(place);
    } else if (!child.id && place && !place.id && place.nodeName === child.nodeName) {
      match = place;
    }
    if (match && match === place) place = place.nextSibling;
    else old.insertBefore(match ?? child, place);
    if (match) morph(match, child);
  }
  while (place) place = dropped(place);
}

function dropped(node) {
  const following = node.nextSibling;
  node.remove();
  return following;
}

/** Keep a transcript at its end, unless the reader has scrolled away from there. */
function followingTheEnd(change) {
  const atEnd = (each) => each.scrollHeight - each.scrollTop - each.clientHeight < 60;
  const following = all("[data-scroll-end]").filter(atEnd);
  change();
  for (const each of following) each.scrollTop = each.scrollHeight;
}

function report(trouble) {
  const banner = document.getElementById("offline");
  banner.textContent = trouble;
  banner.hidden = !trouble;
}

let draft = null;

function showDraft() {
  const place = document.getElementById("draft");
  if (!place) return void (draft = null);
  place.hidden = !draft?.html || all("[data-reply]").some((each) => each.dataset.reply === draft.reply);
  if (!place.hidden) place.lastElementChild.innerHTML = draft.html; // sanitised by the server
}

async function readAgain(main) {
  const url = new URL(location.href);
  if (main.dataset.seq) url.searchParams.set("since", main.dataset.seq);
  const response = await fetch(url, { headers: HEADERS });
  const text = await response.text();
  if (response.status >= 500) throw new Error(text);
  if (!response.ok) return report(text);
  const page = new DOMParser().parseFromString(text, "text/html");
  showLocalTimes(page);
  document.title = page.title;
  followingTheEnd(() => {
    morph(main, page.querySelector("main"));
    showDraft();
  });
  report("");
}

let stale = false;
let wake = () => {};

function refresh() {
  stale = true;
  wake();
}

async function stayCurrent(main) {
  let stream = null;
  const listen = () => {
    // A browser has only six connections to a server, so a hidden tab gives its own back.
    if (document.hidden) return stream?.close();
    if (!main.dataset.stream || (stream && stream.readyState !== EventSource.CLOSED)) return;
    stream = new EventSource(main.dataset.stream);
    stream.addEventListener("changed", refresh);
    stream.addEventListener("error", refresh);
    stream.addEventListener("draft", (event) => {
      draft = JSON.parse(event.data);
      if (document.getElementById("draft")) followingTheEnd(showDraft);
    });
  };
  document.addEventListener("visibilitychange", () => (document.hidden ? listen() : refresh()));
  addEventListener("pagehide", () => stream?.close());
  for (;;) {
    listen();
    if (!stale) await Promise.race([new Promise((resolve) => (wake = resolve)), pause(main.dataset.live * 1000)]);
    stale = false;
    if (document.hidden) continue;
    const started = performance.now();
    try {
      await readAgain(main);
      await pause(Math.min(50 + 3 * (performance.now() - started), 5000)); // a large page rests longer
    } catch {
      report("The server does not answer. Reconnecting…");
      stale = true;
      await pause(1000);
    }
  }
}

// Forms

function showError(form, message) {
  let place = form.querySelector(".error");
  if (!place && message) {
    place = Object.assign(form.appendChild(document.createElement("p")), { className: "error", role: "alert" });
  }
  if (place) place.textContent = message;
}

async function send(form, submitter) {
  const body = new FormData(form, submitter);
  const multipart = form.enctype === "multipart/form-data";
  form.ariaBusy = "true";
  try {
    const options = { method: "POST", headers: HEADERS, body: multipart ? body : new URLSearchParams(body) };
    const response = await fetch(form.action, options);
    showError(form, response.ok ? "" : await response.text());
    if (response.ok && "follow" in form.dataset) return location.assign(response.headers.get("location"));
    if (response.ok && form.elements.text?.value === body.get("text")) {
      form.reset();
      form.elements.attached.value = "";
    }
    if (response.ok) refresh();
  } catch {
    showError(form, "The server did not answer. Try again.");
  } finally {
    form.ariaBusy = null;
  }
}

let unsaved = false;

document.addEventListener("submit", (event) => {
  const form = event.target;
  const { confirm: question, stay, follow, guard } = form.dataset;
  if (form.ariaBusy || (question && !confirm(question))) return event.preventDefault();
  if (guard !== undefined) unsaved = false;
  if (stay === undefined && follow === undefined) return;
  event.preventDefault();
  send(form, event.submitter);
});
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

let previews = 0;

async function preview(form) {
  for (const each of all("[data-persona]", form)) each.hidden = each.dataset.persona !== form.elements.persona.value;
  const place = form.querySelector("[data-preview]");
  if (!place || form.querySelector("fieldset:disabled")) return;
  const mine = ++previews;
  await pause(200);
  if (mine !== previews) return;
  const body = new URLSearchParams(new FormData(form));
  const response = await fetch(place.dataset.preview, { method: "POST", headers: HEADERS, body });
  const html = await response.text();
  if (response.ok && mine === previews) place.innerHTML = html;
}

function edited(form) {
  if ("guard" in form.dataset) unsaved = true;
  preview(form);
}

document.addEventListener("input", async ({ target }) => {
  if (target.form) edited(target.form);
  if (target.name === "images") target.form.elements.attached.value = [...target.files].map((each) => each.name).join(", ");
  if (target.dataset.readInto && target.files[0]) {
    try {
      const text = new TextDecoder("utf-8", { fatal: true }).decode(await target.files[0].arrayBuffer());
      target.form.elements[target.dataset.readInto].value = text;
      showError(target.form, "");
    } catch {
      showError(target.form, `${target.files[0].name} is not UTF-8 text. Save it as UTF-8.`);
    }
  }
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  if (event.detail > 1 && button.closest(".ask")) {
    event.preventDefault(); // the second half of a double click could land on the next approval
  } else if ("addRow" in button.dataset) {
    const template = button.previousElementSibling;
    template.before(template.content.cloneNode(true));
    template.previousElementSibling.querySelector("input, select, textarea").focus();
  } else if ("removeRow" in button.dataset) {
    const { form } = button;
    button.closest("fieldset").querySelector("[data-add-row]").focus();
    button.parentElement.remove();
    edited(form);
  } else if ("menu" in button.dataset) {
    button.ariaExpanded = button.ariaExpanded !== "true";
  } else if ("themeSwitch" in button.dataset) {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
  }
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && "enterSends" in target.dataset && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    target.form.requestSubmit();
  } else if ((key === "ArrowDown" || key === "ArrowUp") && target.matches("a.row")) {
    event.preventDefault();
    (key === "ArrowDown" ? target.nextElementSibling : target.previousElementSibling)?.focus();
  }
});

document.addEventListener("DOMContentLoaded", () => {
  const main = document.querySelector("main");
  showLocalTimes(document);
  for (const each of all("[data-scroll-end]")) each.scrollTop = each.scrollHeight;
  document.querySelector(".tree [aria-current]")?.scrollIntoView({ block: "nearest" });
  document.querySelector("[aria-invalid]")?.focus();
  unsaved = Boolean(document.querySelector("[data-guard]") && document.querySelector("[role=alert]"));
  for (const each of all("select[name=persona]")) preview(each.form);
  if (main.dataset.live) stayCurrent(main);
});
