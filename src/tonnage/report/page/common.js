"use strict";
// The page's scripts are joined into one. Text reaches the page only as text nodes, never as HTML.
//
// Each kind of block has a `draw(block, section, view)` that returns its elements. `view.team` is
// the chosen team, and `view.still` asks for no controls, as on paper and in the drawer.

const SERIES_COLOURS = 8;
const SEARCH_FROM_ITEMS = 11;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function button(text, pressed) {
  return Object.assign(element("button", "", text), { type: "button", onclick: pressed });
}

// What scrolls must take the keyboard's focus, and so needs a name.
function scrolling(region, name) {
  region.classList.add("card", "scroll");
  return Object.assign(region, { tabIndex: 0, role: "region", ariaLabel: name });
}

function status(className, text) {
  return Object.assign(element("p", className, text), { role: "status" });
}

const countText = (count) => count.toLocaleString("en-US");

// The address holds the whole view: its tab, team and workload.
const address = () => new URLSearchParams(location.hash.slice(1));

function addressWith(changes) {
  const keys = address();
  for (const [key, value] of Object.entries(changes)) value ? keys.set(key, value) : keys.delete(key);
  return `#${keys}`;
}

function link(changes, ...children) {
  return Object.assign(element("a", "", ...children), { href: addressWith(changes) });
}

// The Clipboard API is missing over plain HTTP, where CI servers often put such a page.
function copyButton(text) {
  const made = button("Copy", () => {
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill, { once: true });
    made.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
    setTimeout(() => (made.textContent = "Copy"), 1500);
  });
  made.ariaLive = "polite";
  return made;
}

// Calls back once the element has a width, and whenever that changes.
function onWidth(watched, draw) {
  let width = 0;
  const check = () => {
    if (watched.clientWidth && watched.clientWidth !== width) draw((width = watched.clientWidth));
  };
  new ResizeObserver(() => requestAnimationFrame(check)).observe(watched);
  queueMicrotask(check);
}

// Calls back with a test of whether a text holds every word typed, in any order or case.
function onSearch(section, searched) {
  const input = Object.assign(element("input"), { type: "search", placeholder: "Search" });
  input.ariaLabel = `Search ${section.querySelector("h2")?.textContent ?? ""}`;
  section.querySelector(".heading").append(input);
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    searched((text) => {
      const lower = text.toLowerCase();
      return words.every((word) => lower.includes(word));
    });
  });
}

// Returns the pager, and a function that shows a list a page at a time, from its start.
function paged(pageSize, total, drawPage) {
  let items = [];
  let start = 0;
  const reachable = (step) => start + step >= 0 && start + step < items.length;
  const turning = (text, step) => {
    const turn = () => {
      if (reachable(step)) start += step;
      draw();
    };
    return [button(text, turn), step];
  };
  const steps = [turning("Previous", -pageSize), turning("Next", pageSize)];
  const position = status("muted", "");
  const pager = element("div", "pager", position, ...steps.map(([made]) => made));

  function draw() {
    const page = items.slice(start, start + pageSize);
    drawPage(page);
    const range = `${countText(start + 1)}–${countText(start + page.length)}`;
    const filtered = items.length < total ? `, filtered from ${countText(total)}` : "";
    position.textContent = items.length
      ? `${range} of ${countText(items.length)}${filtered}`
      : "Nothing matches.";
    pager.hidden = total <= pageSize && !filtered;
    // Not `disabled`, which would drop the keyboard's focus on the last page.
    for (const [made, step] of steps) made.ariaDisabled = !reachable(step);
  }

  const show = (list) => {
    items = list;
    start = 0;
    draw();
  };
  return [pager, show];
}
