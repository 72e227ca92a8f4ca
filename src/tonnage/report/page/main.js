// Draws the view that the address names, and the short form for paper.

const DRAW = {
  Paragraph: drawParagraph,
  Table: drawTable,
  Notes: drawNotes,
  Code: drawCode,
  Waterfall: drawWaterfall,
  TileMap: drawTileMap,
  Gallery: drawGallery,
  Chart: drawChart,
};
// Two sheets of A4 or Letter, less their margins and the headline, in CSS pixels.
const PAPER = { width: 700, height: 1600, listLengths: [20, 12, 8, 6, 5, 4, 3, 2] };

function bytesOf(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

function unpack(blocks) {
  const fill = (block) => (block.unpacking ??= embeddedData(block.packed).then((content) => Object.assign(block, content)));
  return Promise.all(blocks.filter((block) => block.packed).map(fill));
}

async function embeddedData(id) {
  const script = document.getElementById(id);
  if (script.type === "application/json") return JSON.parse(script.textContent);
  const packed = new Response(bytesOf(script.textContent)).body;
  return new Response(packed.pipeThrough(new DecompressionStream("gzip"))).json();
}

const slug = (tab) => tab.toLowerCase().match(/\w+/g)?.join("-") ?? "";
const isEmpty = (block) => (block.items ?? block.bars)?.length === 0;
const tabOf = (report, block) => (report.tabs.includes(block.tab) ? block.tab : report.tabs[0]);

function drawSection(block, view, draw = DRAW[block.kind]) {
  const words = element("div");
  if (block.title) words.append(element("h2", "", block.title));
  if (block.title && block.everyones) words.append(element("span", "badge", "All teams"));
  const caption = block.caption || block.unit;
  if (caption) words.append(element("p", "caption", caption));
  const section = element("section", block.half ? "half" : "", element("div", "heading", words));
  section.dataset.kind = block.kind;
  try {
    section.append(...draw(block, section, view));
  } catch (error) {
    section.append(element("p", "bad", `This browser could not draw this section: ${error}`));
    console.error(error);
  }
  return section;
}

function drawAnswer(report, team) {
  const headline = team?.headline || report.headline;
  const [, lead, rest] = headline.match(/^(.*?\.) (.*)$/s) ?? ["", headline, ""];
  const parts = [
    [report.banner, "banner"],
    [lead, lead.length > 110 ? "headline long" : "headline"],
    [rest, "subhead"],
  ];
  const drawn = parts.filter(([text]) => text).map(([text, style]) => element("p", style, text));
  document.getElementById("answer").replaceChildren(...drawn);
}

function drawFigures(report, team) {
  const figures = team?.figures.length ? team.figures : report.figures;
  const cards = figures.map(({ label, value, note, tone, tab }) => {
    const name = element("dt", "", tab ? link({ tab: slug(tab) }, label) : label);
    return element("div", "card", name, element("dd", `value ${tone}`, value), element("dd", "muted", note));
  });
  return cards.length ? [element("dl", "figures", ...cards)] : [];
}

function drawTab(report, tab, team) {
  const blocks = report.blocks
    .filter((block) => block.shown !== "summary" && tabOf(report, block) === tab)
    .map((block) => forTeam(block, team))
    .filter((block) => !isEmpty(block));
  const figures = tab === report.tabs[0] ? drawFigures(report, team) : [];
  const sections = blocks.map((block) => drawSection(block, { team }));
  if (team && !blocks.length) sections.push(element("p", "paragraph muted", `Nothing here concerns ${team.name}.`));
  document.querySelector("main").replaceChildren(...figures, ...sections);
  for (const [index, anchor] of [...document.querySelectorAll("nav a")].entries()) {
    anchor.href = addressWith({ tab: slug(report.tabs[index]), workload: "" });
    anchor.ariaCurrent = report.tabs[index] === tab ? "page" : null;
  }
}

// What the terminal shows, and the first tab's charts. Lists are cut until it fits the paper.
function drawPrinted(report, team) {
  const charts = report.blocks.filter((block) => block.kind === "Chart" && tabOf(report, block) === report.tabs[0]);
  const isText = (block) => ["Paragraph", "Table", "Notes", "Code"].includes(block.kind);
  const isBrief = (block) => block.kind === "Waterfall" || (isText(block) && ["always", "summary"].includes(block.shown));
  const blocks = report.blocks
    .filter((block) => isBrief(block) || charts.slice(0, 2).includes(block))
    .map((block) => forTeam(block, team))
    .filter((block) => !isEmpty(block));
  const printed = document.getElementById("printed");
  const excerpt = (whole, longest) => {
    const length = whole.brief ? Math.min(whole.brief, longest) : Infinity;
    let block = whole.items ? { ...whole, items: whole.items.slice(0, length) } : whole;
    if (block.columns) block = withColumns(block, (column) => !column.detail);
    const section = drawSection(block, { still: true, chartWidth: block.half ? PAPER.width / 2 : PAPER.width });
    const more = whole.items?.length - length;
    if (more > 0) section.append(element("p", "caption", `… and ${countText(more)} more`));
    return section;
  };
  for (const longest of PAPER.listLengths) {
    printed.replaceChildren(...drawFigures(report, team), ...blocks.map((block) => excerpt(block, longest)));
    if (printed.offsetHeight <= PAPER.height) break;
  }
}

function setUpTheme() {
  const root = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const announce = () => document.querySelectorAll(".panels").forEach((each) => each.repaint());
  const toggle = Object.assign(document.getElementById("theme"), { hidden: false });
  toggle.onclick = () => {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches;
    root.dataset.theme = dark ? "light" : "dark";
    announce();
  };
  prefersDark.onchange = announce;
}

// Not `location.hash = ...`, which redraws later and, with an empty hash, scrolls to the top.
function go(changes) {
  history.pushState(null, "", addressWith(changes));
  dispatchEvent(new Event("popstate"));
}

function setUpViews(report) {
  const used = new Set(report.blocks.filter(({ shown }) => shown !== "summary").map((block) => tabOf(report, block)));
  report.tabs = report.tabs.filter((tab, index) => !index || used.has(tab));
  const nav = Object.assign(document.querySelector("nav"), { hidden: report.tabs.length < 2 });
  nav.append(...report.tabs.map((tab) => link({}, tab)));

  const teams = new Map(report.teams.map((team) => [team.name, { ...team, workloads: new Set(team.workloads) }]));
  const chooser = document.querySelector("#teams select");
  for (const name of [...teams.keys()].sort(compareText)) chooser.add(new Option(name, name));
  chooser.parentElement.hidden = teams.size < 2;
  chooser.onchange = () => go({ team: chooser.value });

  let [tab, team] = [null, null];
  const follow = async () => {
    const [hash, keys] = [location.hash, address()];
    const wanted = [report.tabs.find((each) => slug(each) === keys.get("tab")) ?? report.tabs[0], teams.get(keys.get("team"))];
    await unpack(report.blocks.filter((block) => keys.has("workload") || tabOf(report, block) === wanted[0]));
    if (hash !== location.hash) return;
    // Opening and closing the drawer keeps the tables' order, search and page.
    if (wanted[0] !== tab || wanted[1] !== team) {
      [tab, team] = wanted;
      chooser.value = team?.name ?? "";
      drawAnswer(report, team);
      drawTab(report, tab, team);
      const top = document.querySelector("header").getBoundingClientRect().bottom;
      if (top < 0) scrollBy(0, top);
    }
    showWorkload(report, keys.get("workload"));
  };
  addEventListener("popstate", follow);
  addEventListener("beforeprint", () => drawPrinted(report, team));
  addEventListener("afterprint", () => document.getElementById("printed").replaceChildren());
  return follow();
}

(async () => {
  const shortForm = Object.assign(document.getElementById("without-scripts"), { hidden: true });
  try {
    await setUpViews(await embeddedData("report"));
  } catch (error) {
    shortForm.hidden = false;
    throw error;
  }
  setUpTheme();
  setUpDrawer();
  queueMicrotask(() => (document.body.dataset.ready = ""));
})();
