// What the pointer and the keyboard do, and the start of a page.
"use strict";

// An approval takes a click only if it is the one that the pointer was brought to.

let pointedAt;

document.addEventListener("pointermove", (event) => {
  const { clientX: x, clientY: y } = event;
  if (pointedAt?.x !== x || pointedAt?.y !== y) pointedAt = { x, y, card: event.target.closest(".ask") };
});
for (const name of ["answered", "wheel"]) document.addEventListener(name, () => (pointedAt = undefined), { passive: true });

function isMeant(event, card) {
  if (event.pointerType !== "mouse" || !pointedAt || pointedAt.card === card) return true;
  pointedAt.card = card;
  showError(card, "This has just come under your pointer. Read it, then click again.");
  return false;
}

function fold(row) {
  const toggled = new Set(new URLSearchParams(location.search).get("toggled")?.split(","));
  const id = row.id.slice(1);
  if (!toggled.delete(id)) toggled.add(id);
  refine({ toggled: [...toggled].join(",") });
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  // Only HTTPS and localhost have the clipboard.
  const isCopied = await navigator.clipboard?.writeText(source.textContent).then(() => true, () => false);
  button.textContent = isCopied || document.execCommand("copy") ? "Copied" : "Selected. Copy it by hand";
}

const BUTTONS = {
  addRow(button) {
    const template = button.previousElementSibling;
    template.before(template.content.cloneNode(true));
    template.previousElementSibling.querySelector("input, select, textarea").focus();
  },
  removeRow(button) {
    const { form } = button;
    button.closest("fieldset").querySelector("[data-add-row]").focus();
    button.parentElement.remove();
    edited(form);
  },
  discard() {
    sessionStorage.removeItem(keyOf(document.getElementById("editor")));
    isLeaving = true;
    location.reload();
  },
  clearAnswered() {
    keepingFocus(() => all(".ask.answered").forEach((each) => each.remove()));
    refresh();
  },
  menu(button) {
    button.ariaExpanded = button.ariaExpanded !== "true";
  },
  themeSwitch() {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
  },
  copy,
};

document.addEventListener("click", (event) => {
  const { target } = event;
  for (const each of all(".more[open]")) each.open = each.contains(target);
  if (target.matches("[data-fold]")) {
    event.preventDefault();
    return fold(target.closest(".row"));
  }
  const button = target.closest("button");
  if (!button) return;
  const card = button.closest(".ask");
  // The second half of a double click may come after the answer, and land on a new form.
  if (button.type === "submit" && (event.detail > 1 || (card && !isMeant(event, card)))) return event.preventDefault();
  for (const name in button.dataset) BUTTONS[name]?.(button);
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && "enterSends" in target.dataset && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    target.form.requestSubmit();
  } else if (key === "Escape") {
    for (const each of all(".more[open]")) each.open = false;
  } else if (!target.matches("a.row") || event.altKey || event.metaKey) {
    return;
  } else if (key === "ArrowDown" || key === "ArrowUp") {
    event.preventDefault();
    (key === "ArrowDown" ? target.nextElementSibling : target.previousElementSibling)?.focus();
  } else if (target.ariaExpanded && target.ariaExpanded === { ArrowLeft: "true", ArrowRight: "false" }[key]) {
    fold(target);
  }
});

// Dragging across the timeline zooms to that part.

document.addEventListener("pointerdown", (down) => {
  const track = down.pointerType === "mouse" && down.button === 0 && down.target.closest(".bars :is(svg, .axis)");
  if (!track) return;
  const bars = track.closest(".bars");
  const { left, width } = track.getBoundingClientRect();
  const { start, seconds } = bars.dataset;
  const within = (x) => Math.min(Math.max(x, left), left + width);
  const span = (event) => [within(down.clientX), within(event.clientX)].sort((a, b) => a - b);
  const mark = Object.assign(document.createElement("div"), { className: "selection" });
  const move = (event) => {
    const [from, to] = span(event);
    const { top, height } = bars.getBoundingClientRect();
    Object.assign(mark.style, { left: `${from}px`, width: `${to - from}px`, top: `${top}px`, height: `${height}px` });
    document.body.append(mark);
  };
  const end = (up) => {
    removeEventListener("pointermove", move);
    mark.remove();
    const [from, to] = span(up);
    if (to - from < 8) return;
    const ignore = (click) => click.preventDefault();
    addEventListener("click", ignore, true);
    setTimeout(() => removeEventListener("click", ignore, true));
    const at = (x) => (Number(start) + ((x - left) / width) * seconds).toFixed(6);
    refine({ start: at(from), end: at(to) });
  };
  addEventListener("pointermove", move);
  addEventListener("pointerup", end, { once: true });
});

document.addEventListener("DOMContentLoaded", () => {
  const main = document.querySelector("main");
  showLocalTimes(document);
  prepareForms();
  if (location.search === "?saved=1") history.replaceState(null, "", location.pathname);
  for (const each of all("input[name=zone]")) each.value = clock.resolvedOptions().timeZone;
  for (const each of all("[data-scroll-end]")) each.scrollTop = each.scrollHeight;
  const chosen = document.querySelector("#tree [aria-current]");
  chosen?.scrollIntoView({ block: "nearest" });
  chosen?.focus({ preventScroll: true }); // so that the arrow keys go on from it
  if (sessionStorage.isWriting) focusOn(document.querySelector("#send textarea"));
  sessionStorage.removeItem("isWriting");
  if (main.dataset.live) stayCurrent(main);
});
