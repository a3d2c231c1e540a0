// The page is whole without this. It only shortens the way: to a run, and to the clipboard.
"use strict";
const REACH = 14; // pixels between the pointer and a mark that it picks

function make(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

const tip = document.body.appendChild(make("div", "tip"));
const card = document.body.appendChild(make("div", "card"));
tip.hidden = card.hidden = true;
card.setAttribute("role", "dialog");
card.setAttribute("aria-label", "Details");
card.tabIndex = -1;
let opener = null; // what had the focus before the card took it

function addCopyButtons(within) {
  for (const box of within.querySelectorAll(":scope > .copyable, :scope > :not(details) .copyable"))
    if (!box.querySelector("button")) box.prepend(make("button", "copy", "Copy"));
}

// A sandboxed frame has no navigator.clipboard, but may copy a selection.
function copy(button) {
  getSelection().selectAllChildren(button.parentElement.querySelector("pre"));
  button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function showCard(...contents) {
  if (!card.contains(document.activeElement)) opener = document.activeElement;
  card.replaceChildren(make("button", "close", "Close"), ...contents);
  addCopyButtons(card);
  card.hidden = false;
  card.focus({ preventScroll: true });
}

function closeCard() {
  if (card.hidden) return;
  card.hidden = true;
  opener?.focus({ preventScroll: true });
}

// The focus follows, so that Tab goes on from there.
function goTo(place) {
  for (let fold = place; fold; fold = fold.parentElement) if (fold.matches("details")) fold.open = true;
  const heading = place.querySelector("summary, h2") ?? place;
  if (!heading.matches("summary")) heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
  place.scrollIntoView();
}

const runOf = (element) => document.getElementById(element.closest("a").getAttribute("href").slice(1));

function showRun(element) {
  showCard(...runOf(element).cloneNode(true).children);
}

// The corners of a path, in its figure's coordinates.
function pointsOf(path) {
  const numbers = path.getAttribute("d").match(/-?[\d.]+/g) ?? [];
  return Array.from({ length: numbers.length / 2 }, (_, n) => new DOMPoint(numbers[2 * n], numbers[2 * n + 1]));
}

function distance(mark, x, y) {
  if (!mark.matches("path")) {
    const box = mark.getBoundingClientRect();
    return Math.hypot(box.x + box.width / 2 - x, box.y + box.height / 2 - y) - 2;
  }
  const matrix = mark.getScreenCTM();
  const points = (mark.corners ??= pointsOf(mark)).map((point) => point.matrixTransform(matrix));
  return points.slice(1).reduce((nearest, to, place) => {
    const from = points[place], dx = to.x - from.x, dy = to.y - from.y;
    const along = ((x - from.x) * dx + (y - from.y) * dy) / (dx * dx + dy * dy || 1);
    const share = Math.max(0, Math.min(1, along));
    return Math.min(nearest, Math.hypot(from.x + share * dx - x, from.y + share * dy - y));
  }, Infinity);
}

// Lines are too thin to hit, above all with a finger, so the nearest one counts.
function markNear({ target, clientX: x, clientY: y }) {
  const plot = Array.from(target.closest(".chart svg")?.querySelectorAll(".plot") ?? []).find((each) => {
    const box = each.getBoundingClientRect();
    return box.left <= x && x <= box.right && box.top <= y && y <= box.bottom;
  });
  let nearest = target.closest(".legend [data-name]"), least = REACH;
  for (const mark of plot?.querySelectorAll(":is(a, [data-name]) > path[d], :is(a, [data-name]) use") ?? []) {
    const gap = distance(mark, x, y);
    if (gap < least) [nearest, least] = [mark, gap];
  }
  return nearest;
}

function highlight(mark) {
  for (const lit of document.querySelectorAll(".lit, .dimmed")) lit.classList.remove("lit", "dimmed");
  if (!mark) return;
  const link = mark.closest("a")?.getAttribute("href"), name = mark.closest("[data-name]")?.dataset.name;
  const scope = mark.closest(link ? ".plot" : "svg");
  scope.classList.add("dimmed");
  for (const each of scope.querySelectorAll("a, [data-name]"))
    if (link ? each.getAttribute("href") === link : each.dataset.name === name) each.classList.add("lit");
}

function point(event) {
  const mark = markNear(event);
  highlight(mark);
  tip.hidden = !mark;
  if (!mark) return null;
  tip.textContent = mark.closest("a")
    ? Array.from(runOf(mark).firstChild.children, (part) => part.textContent).join("\n").trim()
    : mark.closest("[data-name]").dataset.name;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, room))}px`;
  tip.style.top = `${event.clientY - tip.offsetHeight - 10}px`;
  return mark;
}

function explainBlockedDownload(link) {
  const sources = link.parentElement.querySelector("details");
  if (sources) sources.open = true;
  else showCard(make("p", "", `If this frame did not save ${link.download}, right-click the link and choose "Save link as".`));
}

document.addEventListener("pointermove", point);
document.addEventListener("scroll", () => (tip.hidden = true), true);
document.addEventListener("keydown", (event) => event.key === "Escape" && closeCard());
document.addEventListener("toggle", (event) => addCopyButtons(event.target), true);
document.addEventListener("click", (event) => {
  const { target } = event, link = target.closest("a");
  const run = point(event)?.closest("a") ?? target.closest("a[href^='#run-']");
  if (run) {
    event.preventDefault();
    showRun(run);
  } else if (target.matches("button.copy")) copy(target);
  else if (target.matches("button.close")) closeCard();
  else if (link?.download && window !== window.top) explainBlockedDownload(link);
  else if (link?.matches("[href^='#']")) {
    event.preventDefault();
    goTo(document.getElementById(link.hash.slice(1)));
  }
});
for (const title of document.querySelectorAll(".plot a > title")) title.remove(); // The tip says more.
for (const part of document.querySelectorAll("header, main")) addCopyButtons(part);
