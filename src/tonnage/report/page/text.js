// Paragraphs, lists and code. An item is [text, workloads]. Long ones hold their later parts back.

const FIRST_NOTES = 30;
const FIRST_LINES = 400;
const FIRST_NAMES = 6;
const DIFF_TONES = [["+++", "muted"], ["---", "muted"], ["@@", "muted"], ["+", "good"], ["-", "bad"]];

// Returns the button that adds the rest, if there is any.
function fillFirst(parent, items, first, draw, label = `Show all ${countText(items.length)}`) {
  const add = (some) => some.forEach((item) => parent.append(...draw(item)));
  add(items.slice(0, first));
  if (items.length <= first) return [];
  const more = button(label, () => {
    add(items.slice(first));
    Object.assign(parent, { tabIndex: 0 }).focus({ preventScroll: true });
    more.remove();
  });
  more.className = "more";
  return [more];
}

function drawParagraph(block) {
  return [element("p", `paragraph ${block.tone}`, block.text)];
}

function workloadLinks(workloads, first) {
  const names = element("span");
  const named = (workload) => [link({ workload }, workload), " "];
  const label = `and ${countText(workloads.length - first)} more`;
  return element("p", "names", names, ...fillFirst(names, workloads, first, named, label));
}

function drawNotes(block, _, view) {
  const list = element("ul", `card notes edge-${block.tone}`);
  const note = ([text, workloads]) => {
    const names = workloads.length ? [workloadLinks(workloads, view.still ? 2 : FIRST_NAMES)] : [];
    return [element("li", "", ...names, text)];
  };
  return [list, ...fillFirst(list, block.items, FIRST_NOTES, note)];
}

function drawCode(block, section) {
  const text = block.items.map(([part]) => part).join("\n");
  const tones = block.language === "diff" ? DIFF_TONES : [];
  const line = (each) => {
    const tone = tones.find(([start]) => each.startsWith(start))?.[1] ?? "plain";
    return [element("span", tone, each), "\n"];
  };
  const code = scrolling(element("pre"), block.title || "Code");
  section.querySelector(".heading").append(copyButton(`${text}\n`));
  return [code, ...fillFirst(code, text.split("\n"), FIRST_LINES, line)];
}
