// Every form that changes something is sent from here: once, and without losing what was typed.
//
// The answer is an address to open, a page to show in place of this one, or the text of an error.
// form[data-stay]      stays on its page after a success
// form[data-guard]     an editor, whose hidden fields say which version was edited
// button[data-into]    puts the answer into the element with that id
// [data-outcome]       is about what a form held, and so goes at the next edit
// [data-unsaved]       is not remembered with the rest of its form
"use strict";

const isPosted = (form) => form?.getAttribute("method") === "post" && !("native" in form.dataset);
const keyOf = (form) => `typed ${form.getAttribute("action")}`;
const fieldsOf = (form) => all("input[name], select[name], textarea[name]", form);
const isChoice = (field) => field.type === "checkbox" || field.type === "radio";

/** A row's picker comes with only its choice, if there are many. The row's template has them all. */
function fillPicker(picker) {
  if (!picker.matches?.("select[data-brief]")) return;
  const { name, value } = picker;
  const whole = picker.closest("fieldset").querySelector("template").content.querySelector(`[name="${name}"]`);
  picker.replaceChildren(...whole.cloneNode(true).children);
  picker.value = value;
  delete picker.dataset.brief;
}

for (const name of ["focusin", "pointerdown"]) document.addEventListener(name, ({ target }) => fillPicker(target));

// Remembering what was typed, for this tab. Secrets are never stored.

function remembered(form) {
  const skipped = ["password", "file", "guard" in form.dataset ? "" : "hidden"];
  return fieldsOf(form).filter((each) => !skipped.includes(each.type) && !("unsaved" in each.dataset));
}

function remember(form) {
  const typed = {};
  for (const each of remembered(form)) {
    const values = (typed[each.name + (isChoice(each) ? "?" : "")] ??= []);
    if (!isChoice(each) || each.checked) values.push(each.value);
  }
  try {
    sessionStorage[keyOf(form)] = JSON.stringify(typed);
  } catch {
    sessionStorage.removeItem(keyOf(form)); // too long to store, and an older text would mislead
  }
}

function recall(form) {
  const typed = JSON.parse(sessionStorage[keyOf(form)] ?? "null");
  if (!typed) return;
  for (const template of all("template", form)) {
    const rows = all(".entry", template.parentElement);
    const wanted = typed[template.content.querySelector("[name]").name]?.length ?? 0;
    for (const row of rows.slice(wanted)) row.remove();
    for (let count = rows.length; count < wanted; count++) template.before(template.content.cloneNode(true));
  }
  for (const each of remembered(form)) {
    if (isChoice(each)) each.checked = typed[`${each.name}?`]?.includes(each.value) ?? each.checked;
    else if (typed[each.name]?.length) {
      const value = typed[each.name].shift();
      if (value !== each.value) fillPicker(each);
      each.value = value;
    }
  }
  markUnsaved(form);
}

/** Each secret's field, by its name and that of its row. */
function secretFields() {
  const row = (field) => field.closest(".entry")?.firstElementChild.value.trim() ?? "";
  return new Map(all("input[type=password]").map((each) => [`${each.name} ${row(each)}`, each]));
}

function markUnsaved(form) {
  if (!("guard" in form.dataset)) return;
  document.getElementById("unsaved").hidden = false;
  document.querySelector(".badge[data-outcome]")?.remove();
}

function edited(form) {
  form.once = null;
  form.editedAt = performance.now();
  remember(form);
  markUnsaved(form);
  if ("guard" in form.dataset || form.id === "import") {
    for (const each of all("[data-outcome]")) each.id === "verdict" ? each.replaceChildren() : each.remove();
  }
  preview(form);
}

let previews = 0;

/** Show what follows from the form's choices. */
async function preview(form) {
  const { persona, strategy } = form.elements;
  for (const each of all("[data-persona]", form)) each.hidden = each.dataset.persona !== persona.value;
  for (const each of all("[data-strategies]", form)) each.hidden = !each.dataset.strategies.split(" ").includes(strategy.value);
  const place = form.querySelector("[data-preview]");
  if (!place || form.querySelector("fieldset:disabled")) return;
  const mine = ++previews;
  await pause(200);
  if (mine !== previews) return;
  const body = new URLSearchParams(new FormData(form));
  const response = await fetch(place.dataset.preview, { method: "POST", headers: HEADERS, body }).catch(() => null);
  const html = response?.ok && (await response.text());
  if (html && mine === previews) place.innerHTML = html;
}

function prepareForms() {
  for (const form of all("form").filter(isPosted)) {
    recall(form);
    preview(form);
  }
}

// Sending

const errorNote = (textContent) => Object.assign(document.createElement("p"), { className: "error", role: "alert", textContent });

function showError(form, message) {
  let place = form.errorPlace ?? all(".error", form).findLast((each) => !each.textContent);
  if (!place && !message) return;
  place ??= errorNote("");
  if (!place.isConnected) form.insertAdjacentElement("guard" in form.dataset ? "beforebegin" : "beforeend", place);
  form.errorPlace = place;
  place.textContent = message;
  if (message) place.scrollIntoView({ block: "nearest" });
}

// An editor can be typed in while it is being saved. Those controls move to the page that answers.

const nameOf = (control) => (control.querySelector("template")?.content ?? control).querySelector("[name]")?.name;
const stateOf = (control) => JSON.stringify(fieldsOf(control).map((each) => (isChoice(each) ? each.checked : each.value)));

/** What each control holds, and the name in each secret's row. */
function snapshot(form) {
  const controls = "guard" in form.dataset ? all(".field", form) : [];
  const rows = controls.flatMap((each) => all(".entry:has([type=password])", each));
  return {
    states: new Map(controls.map((each) => [each, stateOf(each)])),
    secretNames: new Map(rows.map((each) => [each, each.firstElementChild.value.trim()])),
  };
}

/** Returns the controls that it moved. */
function moveEdits(sent, editor, isSaved) {
  const changed = [...sent.states.keys()].filter((each) => stateOf(each) !== sent.states.get(each));
  for (const control of changed) {
    all(".field", editor).find((each) => nameOf(each) === nameOf(control))?.replaceWith(control);
    control.closest("details")?.setAttribute("open", "");
  }
  for (const [row, name] of isSaved ? sent.secretNames : []) {
    const storedAs = row.querySelector("[type=hidden]");
    if (storedAs?.value) storedAs.value = name;
  }
  return changed.filter((each) => each.isConnected);
}

function showPage(form, response, html, sent, address) {
  const secrets = secretFields();
  const focused = document.activeElement;
  const page = new DOMParser().parseFromString(html, "text/html");
  sessionStorage.removeItem(keyOf(form));
  showLocalTimes(page);
  document.title = page.title;
  document.querySelector("main").replaceWith(page.querySelector("main"));
  history.replaceState(null, "", response.headers.get("content-location") ?? address ?? location.href);
  const again = all("form").find((each) => keyOf(each) === keyOf(form)) ?? document.getElementById(form.id);
  const moved = again ? moveEdits(sent, again, response.ok) : [];
  prepareForms();
  const isUnsaved = again && !(response.ok && "guard" in again.dataset);
  if (isUnsaved) {
    for (const [key, field] of secretFields()) field.value = secrets.get(key)?.value ?? field.value;
  }
  if (isUnsaved || moved.length) {
    remember(again);
    markUnsaved(again);
  }
  if (moved.length && focused.isConnected) return focused.focus();
  const invalid = document.querySelector("[aria-invalid]");
  if (invalid) return invalid.focus();
  const outcome = document.querySelector("[data-refusal], .error:not(:empty), [role=status]:not([hidden]), #difference");
  outcome?.scrollIntoView({ block: "nearest" });
  focusOn(outcome ?? document.querySelector("h1"));
}

/** Opening the address would lose what is typed while it loads. Returns whether it was shown. */
async function showSaved(form, address, sent) {
  const response = await fetch(address, { headers: HEADERS }).catch(() => null);
  if (response?.ok) showPage(form, response, await response.text(), sent, address);
  return response?.ok;
}

let isLeaving = false;

/** Returns whether the page is being left, in which case the form stays busy. */
async function deliver(form, submitter) {
  const body = new FormData(form, submitter);
  // If the answer is lost, the same id makes a second try harmless.
  body.set("once", (form.once ??= crypto.getRandomValues(new BigUint64Array(2)).join("-")));
  const into = document.getElementById(submitter?.dataset.into ?? "");
  into?.replaceChildren();
  const sentAt = performance.now();
  const sent = snapshot(form);
  const response = await fetch(submitter?.getAttribute("formaction") ?? form.getAttribute("action"), {
    method: "POST",
    headers: HEADERS,
    body: form.enctype === "multipart/form-data" ? body : new URLSearchParams(body),
  });
  const text = await response.text();
  const isPage = response.headers.get("content-type")?.startsWith("text/html");
  if (response.status < 500) form.once = null;
  showError(form, response.ok || isPage || into ? "" : text);
  if (into) {
    if ("guard" in form.dataset && form.editedAt > sentAt) into.append(errorNote("The form changed during the test. Test it again."));
    else if (isPage) into.innerHTML = text;
    else into.append(errorNote(text));
    into.scrollIntoView({ block: "nearest" });
  } else if (isPage && response.status < 500) {
    showPage(form, response, text, sent);
  } else if (isPage) {
    throw new Error("a proxy's page");
  } else if (response.ok && !("stay" in form.dataset)) {
    if ("guard" in form.dataset && (await showSaved(form, response.headers.get("location"), sent))) return;
    sessionStorage.removeItem(keyOf(form));
    if ("forgets" in form.dataset) sessionStorage.clear();
    if (document.activeElement.matches("[data-enter-sends]")) sessionStorage.isWriting = true;
    isLeaving = true;
    location.assign(response.headers.get("location"));
    return true;
  } else if (response.ok) {
    finish(form, body);
  }
  refresh();
}

function finish(form, sent) {
  const { text, attached } = form.elements;
  if (text && text.value !== sent.get("text")) return; // more was typed meanwhile
  sessionStorage.removeItem(keyOf(form));
  if (text) {
    form.reset();
    attached.value = "";
  }
  if (form.matches(".ask")) {
    form.isMine = true;
    form.classList.add("answered");
    form.dispatchEvent(new Event("answered", { bubbles: true }));
  }
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if ("refines" in form.dataset) event.preventDefault();
  if (!isPosted(form)) return;
  event.preventDefault();
  const button = event.submitter ?? form;
  const sender = "guard" in form.dataset && button.dataset.into ? button : form; // a slow test does not hold up Save
  if (sender.isBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  sender.isBusy = true;
  button.ariaBusy = "true";
  const hasLeft = await deliver(form, event.submitter).catch(() => showError(form, "The server did not answer. Try again."));
  if (!hasLeft) sender.isBusy = button.ariaBusy = null;
});

addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("beforeunload", (event) => {
  const hasSecret = all("[data-guard] [type=password]").some((each) => each.value !== each.defaultValue);
  if (hasSecret && !isLeaving) event.preventDefault();
});

async function readFile(input) {
  const body = new FormData();
  body.set("file", input.files[0]);
  try {
    const response = await fetch(input.dataset.reader, { method: "POST", headers: HEADERS, body });
    const text = await response.text();
    showError(input.form, response.ok ? "" : text);
    if (response.ok) input.form.elements[input.dataset.readInto].value = text;
    edited(input.form);
  } catch {
    showError(input.form, "The server did not answer. Try again.");
  }
}

document.addEventListener("input", ({ target }) => {
  const { form } = target;
  if (form && "refines" in form.dataset) refine({ [target.name]: target.value });
  if (!isPosted(form)) return;
  edited(form);
  if (target.name === "images") form.elements.attached.value = [...target.files].map((each) => each.name).join(", ");
  if (target.dataset.readInto && target.files[0]) readFile(target);
});
