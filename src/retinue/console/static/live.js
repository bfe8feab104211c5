// The server renders every page. This keeps an open one current.
//
// main[data-live=S]    read the page again every S seconds, and when main[data-stream] says so
// [data-keep]          never overwritten, since it holds what the user typed
// [data-same]          stands for an element that has not changed since main[data-seq]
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

/** Make `old` like `next` in place, so that focus, selection, scrolling and folds survive. */
function morph(old, next) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  if (next.hasAttribute("data-same") || next.hasAttribute("data-keep") || old.isEqualNode(next)) return;
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && name !== "tabindex" && !next.hasAttribute(name)) old.removeAttribute(name);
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

function focusOn(element) {
  if (!element) return;
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/** If a change takes away what has the focus, give it to the next thing to read or write in.
 *
 * That is a card and never its button, so that Enter, pressed twice, approves nothing unread.
 */
function keepingFocus(change) {
  const held = document.activeElement;
  const card = held.closest(".ask");
  change();
  if (held.isConnected && !held.matches(":disabled")) return;
  const hasKeys = matchMedia("(pointer: fine)").matches; // or else a keyboard would cover the page
  const places = [card, ...all(".ask:not(.answered)"), hasKeys && document.querySelector("#send textarea"), ...all("h1")];
  focusOn(places.find((each) => each?.isConnected));
}

function report(trouble) {
  const banner = document.getElementById("offline");
  banner.textContent = trouble;
  banner.hidden = !trouble;
}

let draft = null;

function showDraft() {
  const place = document.getElementById("draft");
  if (!place) return;
  place.hidden = !draft?.html || all("[data-reply]").some((each) => each.dataset.reply === draft.reply);
  if (!place.hidden) place.lastElementChild.innerHTML = draft.html; // sanitised by the server
}

/** The cards that are to keep their places. Answered ones go when nothing could slide. */
function placedCards() {
  const cards = all(".ask");
  if (cards.some((each) => !each.matches(".answered"))) return cards;
  const isRecent = (card) => Date.now() - (card.answeredAt ??= Date.now()) < 5000;
  return cards.filter((each) => !each.isMine && (isRecent(each) || document.querySelector("#asks:hover")));
}

let shownSearch = location.search;

async function readAgain(main) {
  const url = new URL(location.href);
  const search = url.search;
  if (main.dataset.seq && search === shownSearch) url.searchParams.set("since", main.dataset.seq);
  const cards = placedCards().map((each) => each.id.slice("ask-".length));
  if (cards.length) url.searchParams.set("asks", cards);
  const response = await fetch(url, { headers: HEADERS });
  const text = await response.text();
  if (response.status >= 500) throw new Error(text);
  if (!response.ok) return report(text);
  const page = new DOMParser().parseFromString(text, "text/html");
  showLocalTimes(page);
  document.title = page.title;
  if (!page.getElementById("draft") && document.getElementById("draft")) draft = null;
  followingTheEnd(() => {
    keepingFocus(() => morph(main, page.querySelector("main")));
    showDraft();
  });
  shownSearch = search;
  report("");
}

/** Show this page with other parameters, without leaving it. */
function refine(parameters) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(parameters)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  history.replaceState(null, "", url);
  endRest();
  refresh();
}

let stale = false;
let wake = () => {};
let endRest = () => {};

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
      const rest = pause(Math.min(50 + 3 * (performance.now() - started), 5000)); // longer for a large page
      if (location.search === shownSearch) await Promise.race([rest, new Promise((resolve) => (endRest = resolve))]);
    } catch {
      report("The server does not answer. Reconnecting…");
      stale = true;
      await pause(1000);
    }
  }
}
